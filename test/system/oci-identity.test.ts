import { expect, it } from 'vitest';
import { FakeMuster, listen } from '../fakes/node-protocol.js';
import { identityFiles } from '../fakes/oci/identity.js';
import { startAdapter } from '../support/adapters.js';
import { inputFor, Sandbox, TOKEN } from '../support/bootstrap.js';
import { requirePrograms } from '../support/programs.js';

const ID = 'ocid1.instance.oc1.phx.node';

it("an OCI node's script makes a proof that the adapter accepts, and keeps no copy of the key", async () => {
  requirePrograms('openssl');
  const files = await identityFiles(ID, Date.now());
  const metadataAddress = await listen(({ url = '', headers }, response) => {
    const body = url === '/opc/v2/instance/id' ? ID : files[url.replace('/opc/v2/identity/', '')];
    response.writeHead(headers.authorization !== 'Bearer Oracle' ? 401 : body ? 200 : 404).end(body);
  });
  const muster = await FakeMuster.start();
  const input = inputFor({ cloud: 'oci', url: muster.url, provisioner: { metadataAddress } });
  input.pool.bootstrap.attestation = 'required';
  const node = new Sandbox();
  void node.run(input, {});
  await muster.beat({ status: 'ready' });

  const { driver } = await startAdapter('oci');
  const expected = { id: ID, ref: ID, launch: TOKEN.split('.')[0] };
  await expect(driver.provider.attest(muster.joins[0].attestation, expected, driver.call)).resolves.toBeUndefined();
  expect(node.everything()).not.toContain(files['key.pem'].split('\n')[2]);
});
