import { diagnostics, nextTick, now, type OnOutcome, Origin } from '../../support';

export const callChannel = diagnostics.call;

/** Starts timing a call, and gives the function that publishes its outcome. */
export function observe(peer: unknown, name: string, direction: 'outgoing' | 'incoming'): OnOutcome {
  const began = now();
  const origin = new Origin();
  return (error) => {
    const message = { peer, name, direction, milliseconds: now() - began, error };
    // In a tick, since a subscriber must not run in the middle of a change.
    nextTick(() => origin.run(() => callChannel.publish(message)));
  };
}
