/** The promise of a request. */
export interface Entry {
  control: number;
  promise: Promise<unknown>;
  resolve: (value: unknown) => void;
  reject: (error: Error) => void;
}

/** Storing a new object in an old one is costly to the garbage collector, so all of a request's are bundled in one. */
export function createEntry(control: number): Entry {
  let resolve!: Entry['resolve'];
  let reject!: Entry['reject'];
  const promise = new Promise((onResult, onError) => {
    resolve = onResult;
    reject = onError;
  });
  return { control, promise, resolve, reject };
}
