import { connect, formatAddress, timeoutError } from '../../cm';
import { Messenger, protocolError } from './protocol';

export interface PingReport {
  peer: string;
  device: string;
  rounds: number;
  sizeBytes: number;
  roundMicroseconds: { minimum: number; mean: number; maximum: number };
}

const LETTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';

/** The server echoes up to the first zero, so the text has only one, at its end. */
function fillWithText(buffer: Buffer, round: number): void {
  const shift = round % LETTERS.length;
  buffer.fill(LETTERS.slice(shift) + LETTERS.slice(0, shift)).write(`rdma-ping-${round}: `);
  buffer[buffer.length - 1] = 0;
}

export async function ping(
  options: { host: string; port: number; localAddress?: string; count: number; size: number; timeout: number },
  onRound: (round: number, microseconds: number) => void,
): Promise<PingReport> {
  const { count, size, ...destination } = options;
  let messenger!: Messenger;
  const connection = await connect({
    ...destination,
    prepare: ({ queuePair }) => (messenger = new Messenger(queuePair)),
  });
  const peer = formatAddress(connection.remoteAddress);
  const silence = setTimeout(
    () => connection.queuePair.managed.close(timeoutError(`Waiting for ${peer}`)),
    options.timeout,
  );
  try {
    const text = connection.protectionDomain.allocate(size, { remoteRead: true });
    const echo = connection.protectionDomain.allocate(size, { remoteWrite: true });
    const times = { minimum: Infinity, mean: 0, maximum: 0 };
    for (let round = 0; round < count; round++, silence.refresh()) {
      fillWithText(text.buffer, round);
      echo.buffer.fill(1);
      const start = performance.now();
      for (const region of [text, echo]) await Promise.all([messenger.send(region.remote()), messenger.receive()]);
      const microseconds = Math.round((performance.now() - start) * 1000);
      if (!echo.buffer.equals(text.buffer))
        throw protocolError(`back other bytes than it was given, in round ${round}`);
      times.minimum = Math.min(times.minimum, microseconds);
      times.maximum = Math.max(times.maximum, microseconds);
      times.mean += microseconds / count;
      onRound(round, microseconds);
    }
    await connection.disconnect();
    return {
      peer,
      device: connection.device.name,
      rounds: count,
      sizeBytes: size,
      roundMicroseconds: { ...times, mean: Math.round(times.mean) },
    };
  } finally {
    clearTimeout(silence);
    connection.close();
  }
}
