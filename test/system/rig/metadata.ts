import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { METADATA } from './layout.js';

export type CloudName = 'aws' | 'azure' | 'gcp' | 'oci' | 'ovh';

/** What a cloud tells a machine about itself. */
export interface Instance {
  cloud: CloudName;
  id: string;
  userData: Buffer;
}

const AWS_SESSION = 'imds-session';

function answer({ cloud, id, userData }: Instance, { method, url = '', headers }: IncomingMessage) {
  if (cloud === 'aws' && method === 'PUT' && url === '/latest/api/token') return AWS_SESSION;
  const pages: Record<CloudName, false | Record<string, string | Buffer>> = {
    aws: headers['x-aws-ec2-metadata-token'] === AWS_SESSION && { '/latest/meta-data/instance-id': id },
    azure: headers.metadata === 'true' && { '/metadata/instance/compute/vmId': id },
    gcp: headers['metadata-flavor'] === 'Google' && {
      '/computeMetadata/v1/instance/id': id,
      '/computeMetadata/v1/instance/attributes/startup-script': userData,
    },
    oci: headers.authorization === 'Bearer Oracle' && { '/opc/v2/instance/id': id },
    ovh: { '/openstack/latest/meta_data.json': JSON.stringify({ uuid: id }) },
  };
  const own = pages[cloud];
  return own ? own[url.replace(/\?.*/, '')] : undefined;
}

/** Answers in the manner of the cloud of whichever instance is running. */
export async function serveMetadata(running: () => Instance | undefined) {
  const server = createServer((request, response) => {
    const instance = running();
    const body = instance && answer(instance, request);
    response.writeHead(body === undefined ? 404 : 200).end(body);
  });
  await once(server.listen(METADATA.port, METADATA.host), 'listening');
}
