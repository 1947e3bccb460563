import { inspect, type InspectOptions } from 'node:util';

/**
 * Has `console.log` show only these fields of a class's objects. The others would fill a screen, and some of them are
 * secrets or keys that must not reach a log.
 */
export function inspectAs<Instance extends object>(
  { prototype }: { prototype: Instance },
  fieldsOf: (instance: Instance) => object,
): void {
  function summarize(this: Instance, depth: number | null, options: InspectOptions): string | Instance {
    // The prototype has no fields, and Node shows it in the usual way.
    if (Object.hasOwn(this, 'constructor')) return this;
    const { name } = this.constructor;
    if (depth !== null && depth < 0) return `[${name}]`;
    const known = Object.entries(fieldsOf(this)).filter(([, value]) => value !== undefined);
    return `${name} ${inspect(Object.fromEntries(known), { ...options, depth })}`;
  }
  Object.defineProperty(prototype, inspect.custom, { value: summarize, configurable: true, writable: true });
}
