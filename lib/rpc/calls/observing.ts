import { diagnostics, nextTick, now, Origin } from '../../support';

export const callChannel = diagnostics.call;

/** Starts timing a call, and gives the function that publishes its outcome, once. */
export function observe(peer: unknown, name: string, direction: 'outgoing' | 'incoming'): (error?: unknown) => void {
  const began = now();
  const origin = new Origin();
  let published = false;
  return (error) => {
    if (published) return;
    published = true;
    const message = { peer, name, direction, milliseconds: now() - began, error };
    // In a tick, since a subscriber must not run in the middle of a change.
    nextTick(() => origin.run(() => callChannel.publish(message)));
  };
}
