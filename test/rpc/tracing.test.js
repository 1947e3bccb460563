// Runs in: simulated
// The tracing channels, with the real SDK of OpenTelemetry and the example that joins the two. Subscribers are for a
// whole process, so it has one of its own.
const { ADDRESS } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');

async function twoHops(require, { place }) {
  const { context, propagation, SpanKind, SpanStatusCode, trace } = require('@opentelemetry/api');
  const { AsyncLocalStorageContextManager } = require('@opentelemetry/context-async-hooks');
  const { W3CTraceContextPropagator } = require('@opentelemetry/core');
  const { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } = require('@opentelemetry/sdk-trace-base');
  const { allocate, connect, listen } = require('rdma-verbs/rpc');

  const [exporter, manager] = [new InMemorySpanExporter(), new AsyncLocalStorageContextManager()];
  const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  trace.setGlobalTracerProvider(provider);
  context.setGlobalContextManager(manager);
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
  require('./examples/open-telemetry')(manager);
  const tracer = trace.getTracer('test');

  const memory = await allocate(8);
  const reach = async (methods) => connect({ ...place, port: (await listen({ ...place, methods })).address().port });
  const back = await reach({
    open: async (_, { peer }) => (await peer.lend(memory, { read: true })).token,
    async *items() {
      yield 1;
      tracer.startSpan('work').end();
      throw new Error('No more');
    },
  });
  const front = await reach({
    async fetch() {
      await back.read(memory, await back.call('open'));
      const items = back.stream('items');
      await Promise.allSettled([items.next(), items.next()]);
    },
  });
  const request = (name) => tracer.startActiveSpan(name, (span) => front.call('fetch').finally(() => span.end()));
  await Promise.all(['first', 'second'].map(request));
  await provider.forceFlush();

  const spans = exporter.getFinishedSpans();
  const pathOf = (span) => {
    const parent = spans.find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId);
    const kind = span.kind === SpanKind.INTERNAL ? '' : ` ${SpanKind[span.kind]}`;
    return `${parent ? `${pathOf(parent)} > ` : ''}${span.name}${kind}${span.status.code === SpanStatusCode.ERROR ? '!' : ''}`;
  };
  const traces = {};
  for (const span of spans) (traces[span.spanContext().traceId] ??= []).push(pathOf(span));
  console.log(
    JSON.stringify(
      Object.values(traces)
        .map((paths) => paths.sort())
        .sort(),
    ),
  );
  process.exit();
}

test.each(['rdma', 'tcp'])('each of two requests is one trace across two hops, over %s', async (transport) => {
  const { stdout, stderr } = await startScript(twoHops, {
    place: { host: transport === 'tcp' ? '127.0.0.1' : ADDRESS, transport },
  }).done;
  const pathsOf = (root) => {
    const hop = `${root} > fetch CLIENT > fetch SERVER`;
    const further = [
      'items CLIENT!',
      'items CLIENT! > items SERVER!',
      'items CLIENT! > items SERVER! > work',
      'open CLIENT',
      'open CLIENT > open SERVER',
      'read',
    ];
    return [root, `${root} > fetch CLIENT`, hop, ...further.map((path) => `${hop} > ${path}`)];
  };
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual(['first', 'second'].map(pathsOf));
});
