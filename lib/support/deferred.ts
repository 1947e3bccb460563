/** A promise that is settled from outside. */
export class Deferred<Value = void> {
  resolve!: (value: Value | PromiseLike<Value>) => void;
  reject!: (error: Error) => void;
  readonly promise = new Promise<Value>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

/** Waits for all before it throws, so that a device is done with each. */
export async function allOf(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) if (result.status === 'rejected') throw result.reason;
}
