import { AsyncResource } from 'node:async_hooks';

function createResource(): AsyncResource {
  return new AsyncResource('RdmaCallback');
}

/**
 * The async context in which a server or a connection was made. Connections share ticks and wake-ups, so users' code
 * runs in a copy of this. It then sees what its maker saw, and what it enters reaches nobody else.
 */
export class Origin {
  private readonly resource = createResource();

  copy(): AsyncResource {
    return this.resource.runInAsyncScope(createResource);
  }

  run<Result>(callback: () => Result): Result {
    return this.copy().runInAsyncScope(callback);
  }
}
