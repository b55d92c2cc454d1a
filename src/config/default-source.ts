import type { ConfigSource } from './faults.js';

/** The set-up without a file: loopback, SQLite, and one pool of local nodes. */
export function defaultSource(cwd: string, env: NodeJS.ProcessEnv): ConfigSource {
  return {
    baseDir: cwd,
    document: {
      server: {
        ...(env.MUSTER_LISTEN && { listen: env.MUSTER_LISTEN }),
        ...(env.MUSTER_GRPC_LISTEN && { grpcListen: env.MUSTER_GRPC_LISTEN }),
      },
      provisioners: { local: { cloud: 'local' } },
      pools: { default: { maxNodes: 10, machines: [{ provisioner: 'local', type: 'process' }] } },
    },
  };
}
