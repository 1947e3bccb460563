import { types } from 'node:util';
import { markAsUntransferable } from 'node:worker_threads';
import { rangeError, typeError } from '../../support';

/** A user's bytes. */
export interface GivenMemory {
  view: DataView;
  buffer: ArrayBufferLike;
  byteOffset: number;
  length: number;
  /** For a buffer that can be detached, a view that then becomes empty. */
  sentinel: Uint8Array | null;
}

const TYPED_ARRAY: object = Object.getPrototypeOf(Uint8Array.prototype);

/** Deno detaches a buffer before it reads the value, so there the question below would take the user's bytes away. */
const CAN_ASK = process.versions.deno === undefined;

/** Begins a transfer and breaks it off: the value is read after the list is checked, and before anything is moved. */
function isTransferable(buffer: ArrayBuffer): boolean {
  const accepted = Symbol();
  const value = {
    get stop(): never {
      throw accepted;
    },
  };
  try {
    structuredClone(value, { transfer: [buffer] });
  } catch (error) {
    return error === accepted;
  }
  return false;
}

/** Asks the built-in getters, since an object's own properties can say anything. */
export function existingMemory(given: ArrayBufferView | ArrayBufferLike): GivenMemory {
  const isView = types.isArrayBufferView(given);
  if (!isView && !types.isAnyArrayBuffer(given)) {
    throw typeError('view', 'a Buffer, typed array, DataView or array buffer', given);
  }
  const viewType = types.isDataView(given) ? DataView.prototype : TYPED_ARRAY;
  const buffer: ArrayBufferLike = isView ? Reflect.get(viewType, 'buffer', given) : given;
  const shared = types.isSharedArrayBuffer(buffer);
  const bufferType = (shared ? SharedArrayBuffer : ArrayBuffer).prototype;
  if (Reflect.get(bufferType, shared ? 'growable' : 'resizable', buffer)) {
    throw typeError('the buffer', 'of fixed size, not resizable', buffer);
  }
  const whole: number = Reflect.get(bufferType, 'byteLength', buffer);
  const length: number = isView && whole > 0 ? Reflect.get(viewType, 'byteLength', given) : whole;
  if (length === 0) throw rangeError('view', 'neither empty nor detached', given);

  const byteOffset: number = isView ? Reflect.get(viewType, 'byteOffset', given) : 0;
  // Node 24 and Deno abort when a WebAssembly memory grows after its buffer was marked; that buffer needs no mark anyway.
  if (!shared && CAN_ASK && isTransferable(buffer as ArrayBuffer)) markAsUntransferable(buffer);
  const sentinel = shared ? null : new Uint8Array(buffer, 0, 1);
  return { view: new DataView(buffer, byteOffset, length), buffer, byteOffset, length, sentinel };
}
