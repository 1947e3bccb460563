export { listenForControl } from './control';
export {
  type Comparison,
  cpuMicrosecondsOf,
  FarSide,
  type FarSideSettings,
  type LayerFigures,
  type LayerResult,
} from './far-side';
export { MAX_LAYER_SIZE, SERVICE_LAYERS, type ServiceLayer } from './workloads';
export type { Meeting } from './workload';
