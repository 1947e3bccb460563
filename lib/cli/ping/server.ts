import { type ConnectionRequest, timeoutError } from '../../cm';
import type { RdmaError } from '../../support';
import { MAX_SIZE, Messenger, protocolError } from './protocol';

/** Serves one client until it leaves, and returns how many rounds it made. */
export async function answerPings(request: ConnectionRequest, timeout: number): Promise<number> {
  let messenger!: Messenger;
  const connection = await request.accept({
    timeout,
    prepare: ({ queuePair }) => (messenger = new Messenger(queuePair)),
  });
  const { queuePair, protectionDomain, device } = connection;
  const silence = setTimeout(() => queuePair.managed.close(timeoutError('Waiting for the client')), timeout);
  const ending = new Promise<Error | undefined>((resolve) => connection.once('close', resolve));
  let rounds = 0;
  try {
    // iWARP cards deliver a read's data as a remote write.
    const text = protectionDomain.allocate(MAX_SIZE, { remoteWrite: device.transport === 'iwarp' });
    for (; ; silence.refresh()) {
      const source = await messenger.receive();
      if (source.length > MAX_SIZE) throw protocolError(`a length of ${source.length}, above ${MAX_SIZE}`);
      await queuePair.read(text.slice(0, source.length), source);
      const [sink] = await Promise.all([messenger.receive(), messenger.send()]);
      const length = text.buffer.subarray(0, source.length).indexOf(0) + 1 || source.length;
      await queuePair.write(text.slice(0, length), sink);
      rounds++;
      await messenger.send();
    }
  } catch (error) {
    if (!['ECONNRESET', 'ERR_RDMA_CLOSED'].includes((error as RdmaError).code)) throw error;
    const failure = await ending;
    if (failure !== undefined) throw failure;
    return rounds;
  } finally {
    clearTimeout(silence);
    connection.close();
  }
}
