import { type Bar, drawChart } from './chart';
import type { Figures } from './common';
import { cpuMicrosecondsOf, type LayerFigures } from './layers';
import type { Report } from './measure';

const NUMBER = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

const COLUMNS: Record<string, (figures: Figures) => number> = {
  'Operations a second (more is better)': ({ operationsPerSecond }) => operationsPerSecond,
  'Median latency, µs': ({ latencyMicroseconds }) => latencyMicroseconds.p50,
  'CPU for each operation, µs': (figures) => cpuMicrosecondsOf({ peerCpuPercent: 0, ...figures }),
};

function cellsOf(rdma: Figures, tcp: LayerFigures | undefined): Bar[][] {
  return Object.values(COLUMNS).map((valueOf) => {
    const ours = { series: 'RDMA', value: valueOf(rdma), text: NUMBER.format(valueOf(rdma)) };
    if (tcp === undefined) return [ours];
    const theirs = { series: 'TCP', value: valueOf(tcp), text: NUMBER.format(valueOf(tcp)) };
    return [{ ...ours, text: `${ours.text} (${(ours.value / theirs.value).toFixed(2)}×)` }, theirs];
  });
}

/** Draws a report as SVG. The CPU is that of both sides, and for the verbs that of the measuring process. */
export function plot({ device, softwareDevice, peer, depth, results, layers }: Report): string {
  const nameOf = (what: string, size: number): string => `${what}, ${size.toLocaleString('en')} B`;
  return drawChart({
    title: `${device} to ${peer}, ${depth} at a time${softwareDevice ? ', on a software device and not a card' : ''}`,
    headings: Object.keys(COLUMNS),
    rows: [
      ...results.map((each) => ({ label: nameOf(each.operation, each.sizeBytes), cells: cellsOf(each, undefined) })),
      ...layers.map((each) => ({ label: nameOf(each.layer, each.sizeBytes), cells: cellsOf(each, each.tcp) })),
    ],
  });
}
