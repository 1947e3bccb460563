// Gives every call, handler and transfer of rdma-verbs/rpc a span of OpenTelemetry, with one trace across all hops.
// Call it once, with the AsyncLocalStorageContextManager that your SDK uses.
const { tracingChannel } = require('node:diagnostics_channel');
const { context, propagation, SpanKind, SpanStatusCode, trace } = require('@opentelemetry/api');

module.exports = function traceCalls(contextManager) {
  const tracer = trace.getTracer('rdma-verbs');
  const spans = new WeakMap();

  function follow(name, startSpan) {
    tracingChannel(`rdma-verbs:rpc:${name}`).subscribe({
      start: (message) => spans.set(message, startSpan(message)),
      error: (message) => spans.get(message)?.setStatus({ code: SpanStatusCode.ERROR, message: message.error.message }),
      asyncEnd: (message) => spans.get(message)?.end(),
    });
  }

  follow('call', ({ name, metadata }) => {
    const span = tracer.startSpan(name, { kind: SpanKind.CLIENT });
    propagation.inject(trace.setSpan(context.active(), span), metadata);
    return span;
  });

  follow('handle', ({ name, metadata }) => {
    const parent = propagation.extract(context.active(), metadata);
    const span = tracer.startSpan(name, { kind: SpanKind.SERVER }, parent);
    // The handler has an async context of its own, so this holds for it alone.
    contextManager.attach(trace.setSpan(parent, span));
    return span;
  });

  follow('transfer', ({ direction, bytes }) => tracer.startSpan(direction, { attributes: { bytes } }));
};
