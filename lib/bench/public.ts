/**
 * The measurements of `rdma-verbs bench`, for programs.
 * @packageDocumentation
 */

export type { Figures, Latencies } from './common';
export type { Comparison, LayerFigures, LayerResult, ServiceLayer } from './layers';
export { measure, type Report } from './measure';
export type { Layer, MeasureOptions, ServeOptions } from './options';
export { plot } from './plot';
export { type BenchServer, serve } from './server';
export type { Operation, VerbsResult } from './verbs';
