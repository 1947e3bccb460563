import {
  type Comparison,
  cpuMicrosecondsOf,
  type Figures,
  type LayerFigures,
  type LayerResult,
  type Report,
  type VerbsResult,
} from '../../bench';
import { printTable } from '../common';

const FIGURES = ['per second', 'MB/s', 'min µs', 'p50 µs', 'p99 µs', 'p99.9 µs', 'max µs', 'CPU %'];

const rounded = (value: number): string => value.toFixed(value < 100 ? 2 : 0);
const times = (ratio: number): string => `${ratio.toFixed(2)}×`;

function cellsOf({ operationsPerSecond, bytesPerSecond, latencyMicroseconds, cpuPercent }: Figures): string[] {
  const { minimum, p50, p99, p999, maximum } = latencyMicroseconds;
  return [
    ...[operationsPerSecond, bytesPerSecond / 1e6, minimum, p50, p99, p999, maximum].map(rounded),
    cpuPercent.toFixed(),
  ];
}

function printVerbs(results: VerbsResult[]): void {
  printTable([
    ['operation', 'bytes', ...FIGURES],
    ...results.map((result) => [result.operation, result.sizeBytes, ...cellsOf(result)]),
  ]);
}

function printLayers(layers: LayerResult[]): void {
  const measured = (figures: LayerFigures): string[] => [
    ...cellsOf(figures),
    figures.peerCpuPercent.toFixed(),
    rounded(cpuMicrosecondsOf(figures)),
  ];
  const compared = ({ rate, p50, p99, cpuPerOperation }: Comparison): string[] => [
    ...[times(rate), times(rate), '', times(p50), times(p99)],
    ...['', '', '', '', times(cpuPerOperation)],
  ];
  printTable([
    ['layer', 'bytes', 'by', ...FIGURES, 'peer CPU %', 'CPU µs each'],
    ...layers.flatMap(({ layer, sizeBytes, tcp, ratio, ...rdma }) => {
      const first = [layer, sizeBytes, 'RDMA', ...measured(rdma)];
      return tcp && ratio ? [first, ['', '', 'TCP', ...measured(tcp)], ['', '', 'ratio', ...compared(ratio)]] : [first];
    }),
  ]);
}

export function printReport(report: Report): void {
  const { device, peer, style, depth, queuePairs, results, layers } = report;
  const how = results.length > 0 ? `by ${style}, depth ${depth}, queue pairs ${queuePairs}` : `depth ${depth}`;
  console.log(`${device} to ${peer}, ${how}; the data was checked`);
  if (results.length > 0) printVerbs(results);
  if (results.length > 0 && layers.length > 0) console.log();
  if (layers.length > 0) printLayers(layers);
  if (layers.some(({ ratio }) => ratio))
    console.log("A ratio is RDMA's over TCP's. Above 1 is better for a rate, and below 1 for the rest.");
  if (report.softwareDevice) console.log(`${device} is a software device, so these figures say nothing about a card.`);
}
