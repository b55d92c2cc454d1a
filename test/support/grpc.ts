import { fileURLToPath } from 'node:url';
import * as grpc from '@grpc/grpc-js';
import { loadSync, type ServiceDefinition } from '@grpc/proto-loader';
import type { ClientTls } from './service.js';

export const PROTO_DIR = fileURLToPath(new URL('../../proto', import.meta.url));

const definitions = loadSync(
  ['muster/v1/provisioner.proto', 'grpc/health/v1/health.proto', 'grpc/reflection/v1alpha/reflection.proto'],
  { includeDirs: [PROTO_DIR], enums: String },
);

/** As loosely typed as a parsed HTTP body. */
type Reply = ReturnType<typeof JSON.parse>;

/** A client on grpc-js, which shares no code with the server. A method is `Scale`, or `package.Service/Method`. */
export function grpcClient(address: string, token?: string, options: { tls?: ClientTls; channel?: object } = {}) {
  const pem = (name: keyof ClientTls) => (options.tls?.[name] ? Buffer.from(options.tls[name]) : null);
  const credentials = options.tls
    ? grpc.credentials.createSsl(pem('ca'), pem('key'), pem('cert'))
    : grpc.credentials.createInsecure();
  const client = new grpc.Client(address, credentials, {
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_http_proxy': 0,
    ...(options.tls && { 'grpc.ssl_target_name_override': 'localhost' }),
    ...options.channel,
  });
  const metadata = new grpc.Metadata();
  if (token) metadata.set('authorization', `Bearer ${token}`);

  function find(name: string) {
    const [service = '', method = ''] = name.includes('/') ? name.split('/') : ['muster.v1.Provisioner', name];
    const found = (definitions[service] as ServiceDefinition)[method];
    const write = (request: object) =>
      Buffer.isBuffer(request) ? request : (found?.requestSerialize(request) ?? Buffer.alloc(0));
    return [`/${service}/${method}`, write, (bytes: Buffer): Reply => found?.responseDeserialize(bytes)] as const;
  }

  return {
    /** A Buffer is sent as it is. */
    call: (name: string, request: object = {}) =>
      new Promise<Reply>((resolve, reject) => {
        client.makeUnaryRequest(...find(name), request, metadata, (error, reply) =>
          error ? reject(error) : resolve(reply),
        );
      }),
    /** `ended` gives the final status. */
    stream(name: string, request: object = {}) {
      const call = client.makeServerStreamRequest(...find(name), request, metadata);
      const messages: Reply[] = [];
      call.on('data', (message) => messages.push(message)).on('error', () => {});
      const ended = new Promise<grpc.StatusObject>((resolve) => call.on('status', resolve));
      return { messages, ended, cancel: () => call.cancel() };
    },
    close: () => client.close(),
  };
}

/** The error of a call that must fail, with Muster's own code. */
export async function refusal(call: Promise<unknown>) {
  const error: grpc.ServiceError = await call.then(
    () => Promise.reject(new Error('The call succeeded')),
    (cause) => cause,
  );
  return { status: grpc.status[error.code], detail: error.details, ...error.metadata.getMap() };
}
