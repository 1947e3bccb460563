// How a session ends when its server closes. docs/rpc-protocol.md has the steps.
import { ignore, nextTurn, sleep } from '../../support';
import { Frame } from '../protocol';
import type { Session } from './session';

/** How often each side looks whether it is done. Asking spares every call a check. */
const INTERVAL = 10;
/** After so many looks, a client that is not done yet shows that it is alive. */
const LOOKS_PER_SIGN = 10;
/** How long a server waits for its last frame to be taken. */
const LAST_FRAME_TIME = 1000;

/** The server's side. It resolves once the session has ended, and its last frame has had its chance to arrive. */
export async function drain(session: Session): Promise<void> {
  const { inbox, outbox, callee, rails, settings } = session;
  callee.isClosing = true;
  outbox.send(Frame.Draining);
  // A client that is silent while nothing else is left must not keep the server for ever. Counting looks, and not time,
  // leaves out what this process spends on other work.
  let silentLooks = 0;
  while (!session.ended) {
    const { received } = inbox;
    if (!session.hasWork && (session.peerIsIdle || silentLooks * INTERVAL > settings.railTimeout)) break;
    await sleep(INTERVAL);
    silentLooks = session.hasWork || inbox.received > received ? 0 : silentLooks + 1;
  }
  const links = rails.links;
  session.close(true);
  for (let waited = 0; waited < LAST_FRAME_TIME && links.some(({ isDown }) => !isDown); waited += INTERVAL)
    await sleep(INTERVAL);
}

/** The client's side. It says when its calls are over, and the transfers that they have led to. */
export async function answerDraining(session: Session): Promise<void> {
  const { caller, transfers, barrier, outbox } = session;
  const waitWhile = async (isBusy: () => boolean): Promise<void> => {
    for (let looks = 1; !session.ended && isBusy(); looks++) {
      await sleep(INTERVAL);
      if (looks % LOOKS_PER_SIGN === 0 && barrier.isIdle) barrier.pass(ignore);
    }
  };
  await waitWhile(() => caller.count > 0);
  // The last result may have a token, whose transfer starts in a moment.
  await nextTurn();
  const underWay = [...transfers.all];
  await waitWhile(() => underWay.some(({ settled }) => !settled));
  if (!session.ended) outbox.send(Frame.Idle);
}
