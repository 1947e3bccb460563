import { type Address, hostFrom, portFrom } from '../cm';
import {
  duration,
  flag,
  integer,
  knownOptions,
  oneOf,
  optionalSignal,
  positiveDuration,
  text,
  typeError,
} from '../support';
import { DEFAULT_PORT, MAX_DEPTH } from './common';
import { type FarSideSettings, MAX_LAYER_SIZE, type Meeting, SERVICE_LAYERS, type ServiceLayer } from './layers';
import { MAX_QUEUE_PAIRS, MAX_SIZE, type Operation, OPERATIONS, type VerbsSettings } from './verbs';

/** What can be measured. */
export type Layer = 'verbs' | ServiceLayer;
export const LAYERS: readonly Layer[] = ['verbs', ...SERVICE_LAYERS];

/** Options of `measure`. Times are in milliseconds. */
export interface MeasureOptions {
  /** A machine that runs `serve` or `rdma-verbs bench --server`. Without it both sides are on this one. */
  host?: string;
  /** Its port. The default is 18515. */
  port?: number | string;
  /** The default is `['verbs']`, or with `against` or `setup: 'tcp'` all the others. */
  layers?: readonly Layer[];
  /** Also does each layer's work over TCP. The verbs have no counterpart there. */
  against?: 'tcp';
  /** How the two sides find each other. The server needs the same. */
  setup?: 'cm' | 'tcp';
  /** The device, in loopback or with `setup: 'tcp'`. Otherwise the address chooses it. */
  device?: string;
  /** The default is 64 and 65,536. The verbs take up to 1 GiB, and the others 64 MiB. */
  sizes?: readonly number[];
  /** How many operations are under way at once, up to 1,024. The default is 32, and 1 shows latency. */
  depth?: number;
  /** How long each measurement lasts. The default is 1,000. */
  duration?: number;
  /** How long the same work runs before that. The default is 500. */
  warmUp?: number;
  /** How long the other side may be silent. The default is 30 seconds. */
  timeout?: number;
  /** For the verbs. The default is all that the device has. */
  operations?: readonly Operation[];
  /** For the verbs. The default is `'promise'`. */
  style?: 'promise' | 'batch';
  /** For the verbs: how many, each with `depth` operations. The default is 1. */
  queuePairs?: number;
  /** For the verbs: that option of their queue pairs. */
  maxInlineBytes?: number;
  /** For the verbs: that option of their completion queue. */
  busyPoll?: number;
  /** Ends it early. */
  signal?: AbortSignal;
  /** Called before each measurement, with a line such as `[1/4] call, 64 bytes`. */
  onProgress?: (line: string) => void;
}

/** Options of `serve`. */
export interface ServeOptions {
  /** The address to listen on. By default it is every one. */
  host?: string;
  /** The default is 18515, and 0 picks a free one. */
  port?: number | string;
  /** How clients find it. With `'tcp'` it serves every layer but the verbs. */
  setup?: 'cm' | 'tcp';
  /** With `setup: 'tcp'`: the only device to use. */
  device?: string;
  /** Closes it when its first client has left. */
  once?: boolean;
  /** Serves only clients at `host` itself. */
  localOnly?: boolean;
  /** The most bytes that its clients may have it hold together. The default is 1 GiB. */
  maxMemory?: number;
  /** For how many milliseconds a client may stay. The default is an hour. */
  maxTime?: number;
  /** Called when it turns a client of rdma_cm away. */
  onRefusal?: (error: Error, client: Address) => void;
}

export interface MeasureSettings extends VerbsSettings, FarSideSettings {
  layers: Layer[];
  onProgress: MeasureOptions['onProgress'];
}

export interface ServeSettings extends Required<Pick<ServeOptions, 'once' | 'localOnly' | 'maxMemory' | 'maxTime'>> {
  host: string | undefined;
  port: number;
  meeting: Meeting;
  onRefusal: ServeOptions['onRefusal'];
}

const PLACE_OPTIONS = ['host', 'port', 'setup', 'device'];
const MEASURE_OPTIONS = [
  ...[...PLACE_OPTIONS, 'layers', 'against', 'sizes', 'depth', 'duration', 'warmUp', 'timeout', 'signal', 'onProgress'],
  ...['operations', 'style', 'queuePairs', 'maxInlineBytes', 'busyPoll'],
];
const SERVE_OPTIONS = [...PLACE_OPTIONS, 'once', 'localOnly', 'maxMemory', 'maxTime', 'onRefusal'];

function listFrom<Item>(name: string, given: unknown, read: (name: string, item: unknown) => Item): Item[] {
  if (!Array.isArray(given) || given.length === 0) throw typeError(name, 'an array that is not empty', given);
  return [...new Set(given.map((item) => read(`each of ${name}`, item)))];
}

function callbackFrom<Callback>(name: string, given: Callback): Callback {
  if (given !== undefined && typeof given !== 'function') throw typeError(name, 'a function', given);
  return given;
}

function placeFrom(
  given: ServeOptions,
  isLoopback: boolean,
): Pick<MeasureSettings, 'host' | 'port' | 'device' | 'meeting'> {
  const setup = oneOf('setup', given.setup ?? 'cm', ['cm', 'tcp']);
  const device = given.device === undefined ? undefined : text('device', given.device);
  if (device !== undefined && setup === 'cm' && !isLoopback)
    throw new TypeError("device is for loopback and setup: 'tcp'. Otherwise the address chooses the device.");
  return {
    host: given.host === undefined ? undefined : hostFrom('host', given.host),
    port: portFrom('port', given.port ?? DEFAULT_PORT),
    device,
    meeting: { setup, devices: setup === 'tcp' && device !== undefined ? [device] : undefined },
  };
}

export function measureSettingsFrom(options: MeasureOptions): MeasureSettings {
  const given = knownOptions(options, MEASURE_OPTIONS);
  const place = placeFrom(given, given.host === undefined);
  const against = given.against === undefined ? undefined : oneOf('against', given.against, ['tcp']);
  const meetsByTcp = place.meeting.setup === 'tcp';
  const usualLayers = against !== undefined || meetsByTcp ? SERVICE_LAYERS : ['verbs'];
  const layers = listFrom('layers', given.layers ?? usualLayers, (name, item) => oneOf(name, item, LAYERS));
  const hasServices = layers.some((layer) => layer !== 'verbs');
  if (against !== undefined && !hasServices)
    throw new TypeError(`The verbs have no counterpart over TCP. Add a layer: ${SERVICE_LAYERS.join(', ')}.`);
  if (meetsByTcp && place.host !== undefined && layers.includes('verbs'))
    throw new TypeError('Between hosts the verbs are measured by way of rdma_cm, and not with set-up over TCP.');
  const maxSize = hasServices ? MAX_LAYER_SIZE : MAX_SIZE;
  return {
    ...place,
    layers,
    against,
    sizes: listFrom('sizes', given.sizes ?? [64, 65536], (name, item) => integer(name, item, 1, maxSize)),
    depth: integer('depth', given.depth ?? 32, 1, MAX_DEPTH),
    duration: positiveDuration('duration', given.duration ?? 1000),
    warmUp: duration('warmUp', given.warmUp ?? 500),
    timeout: positiveDuration('timeout', given.timeout ?? 30_000),
    operations:
      given.operations && listFrom('operations', given.operations, (name, item) => oneOf(name, item, OPERATIONS)),
    style: oneOf('style', given.style ?? 'promise', ['promise', 'batch']),
    queuePairs: integer('queuePairs', given.queuePairs ?? 1, 1, MAX_QUEUE_PAIRS),
    maxInlineBytes: given.maxInlineBytes,
    busyPoll: given.busyPoll,
    signal: optionalSignal(given.signal),
    onProgress: callbackFrom('onProgress', given.onProgress),
  };
}

export function serveSettingsFrom(options: ServeOptions): ServeSettings {
  const given = knownOptions(options, SERVE_OPTIONS);
  const localOnly = flag('localOnly', given.localOnly);
  if (localOnly && given.host === undefined) throw typeError('host', 'an address, since localOnly is given', undefined);
  return {
    ...placeFrom(given, false),
    once: flag('once', given.once),
    localOnly,
    maxMemory: integer('maxMemory', given.maxMemory ?? 2 ** 30, 1),
    maxTime: positiveDuration('maxTime', given.maxTime ?? 3_600_000),
    onRefusal: callbackFrom('onRefusal', given.onRefusal),
  };
}
