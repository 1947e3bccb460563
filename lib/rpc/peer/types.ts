// How a table of methods gives calls their types. TypeScript compares the parameters of a method in both
// directions, so `Methods` is made of one: it gives types to parameters that have none, and accepts narrower ones.
import type { Arrived, Sendable, Travelling } from '../values';
import type { Call } from './peer';

/** A table of methods. Each gets the caller's argument and a {@link Call}, and returns a value, a promise or an async iterable. */
export type Methods = Record<string, { method(argument: unknown, call: Call): unknown }['method']>;

/** The methods of a peer that nothing is known about. */
export type UnknownMethods = Record<string, (argument: unknown) => unknown>;

/** What a method may be called with. */
export type ArgumentOf<Method> = Method extends (...parameters: infer Parameters) => unknown
  ? Parameters extends []
    ? null | undefined
    : Sendable<Parameters[0]>
  : never;

/** What a method returns, once that has been awaited. */
export type ReturnOf<Method> = Method extends (...parameters: never[]) => infer Result ? Awaited<Result> : never;

/** What a call of a method resolves with. */
export type ResultOf<Method> = Arrived<ReturnOf<Method>>;

/** What the stream of a method gives. */
export type ItemOf<Method> =
  unknown extends ReturnOf<Method>
    ? unknown
    : ReturnOf<Method> extends AsyncIterable<infer Item>
      ? Arrived<Item>
      : never;

/** The names of the methods that `call` takes: those whose result can travel. */
export type CallName<Remote> = {
  [Name in keyof Remote & string]: [ReturnOf<Remote[Name]>] extends [Travelling<ReturnOf<Remote[Name]>>] ? Name : never;
}[keyof Remote & string];

/** The names of the methods that `stream` takes: those that return an async iterable of what can travel. */
export type StreamName<Remote> = {
  [Name in keyof Remote & string]: unknown extends ReturnOf<Remote[Name]>
    ? Name
    : ReturnOf<Remote[Name]> extends AsyncIterable<infer Item>
      ? [Item] extends [Travelling<Item>]
        ? Name
        : never
      : never;
}[keyof Remote & string];

/** What follows a method's name in `call` and `stream`. An argument that may be undefined may be left out. */
export type CallArguments<Method, Options> =
  undefined extends ArgumentOf<Method>
    ? [argument?: ArgumentOf<Method>, options?: Options]
    : [argument: ArgumentOf<Method>, options?: Options];

/** The items of a stream, for one `for await`. Leaving it early cancels the call. */
export interface ItemStream<Item> extends AsyncIterableIterator<Item>, AsyncDisposable {}
