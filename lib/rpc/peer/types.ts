// How a table of methods gives calls their types. TypeScript compares the parameters of a method in both
// directions, so `Methods` is made of one: it gives types to parameters that have none, and accepts narrower ones.
import type { Call } from './peer';

/** A table of methods. Each gets the caller's argument and a {@link Call}, and may return a promise. */
export type Methods = Record<string, { method(argument: unknown, call: Call): unknown }['method']>;

/** The methods of a peer that nothing is known about. */
export type UnknownMethods = Record<string, (argument: unknown) => unknown>;

/** What a method may be called with. Any bytes will do for one that takes a Buffer. */
export type ArgumentOf<Method> = Method extends (...parameters: infer Parameters) => unknown
  ? Parameters extends []
    ? null | undefined
    : Parameters[0] | (Buffer extends Parameters[0] ? ArrayBufferView | ArrayBufferLike : never)
  : never;

/** A value as it arrives: bytes of any kind come as a Buffer. */
export type Arrived<Value> = Value extends ArrayBufferView | ArrayBufferLike ? Buffer : Value;

/** What a call of a method resolves with. */
export type ResultOf<Method> = Method extends (...parameters: never[]) => infer Result
  ? Arrived<Awaited<Result>>
  : never;
