import { asCloudError } from '../../clouds/errors.js';
import type { Active } from '../../fleet/configs.js';
import type { Core } from '../../fleet/core.js';
import { mayBeRelaunched } from '../../ledger/gangs.js';
import { launchById } from '../../ledger/launches.js';
import { nodeByInstance } from '../../ledger/nodes.js';
import type { Node } from '../../ledger/schema.js';
import type { Db } from '../../ledger/sql.js';
import { changeNode } from '../../ledger/transition.js';
import { MusterError } from '../../model/errors.js';
import { sha256 } from '../../model/hash.js';
import type { NodeInput, NodeOutput } from '../operations/node-protocol.js';

type Join = NodeInput<'join'>;

/** The node that this token and instance id stand for, if it may join now. */
async function joiner(
  db: Db,
  { config }: Active,
  token: string,
  { instanceId, key }: Join,
  now: number,
): Promise<Node> {
  const launchId = /^[a-z0-9]{16}(?=\.)/.exec(token)?.[0];
  const launch = launchId === undefined ? undefined : await launchById(db, launchId);
  if (!launch || launch.tokenHash !== sha256(token))
    throw new MusterError('unauthenticated', 'The join token is not known');

  const node = await nodeByInstance(db, instanceId);
  if (node?.launchId !== launch.id) {
    if (launch.settledAt === null)
      throw new MusterError('retry_later', 'The cloud has not yet confirmed this instance');
    throw new MusterError('forbidden', 'This instance is not of the launch that the token is for');
  }
  const refuse = (why: string): MusterError => new MusterError('forbidden', `${node.name} can't join: ${why}`);
  if (node.state === 'terminating' || node.state === 'terminated') throw refuse(`it is ${node.state}`);
  if (await mayBeRelaunched(db, node)) throw new MusterError('retry_later', 'Its gang is not yet whole');
  if (node.keyHash !== null) {
    if (node.keyHash !== sha256(key)) throw refuse('this instance has already joined');
    if (node.boot !== 'booting') throw refuse('its boot has ended');
    return node;
  }
  // A pending node's token lasts until its registration times out.
  const expiresAt = (node.launchedAt ?? 0) + (config.pools.get(node.pool)?.registrationTimeout ?? 0);
  if (node.state !== 'pending' && now > expiresAt) throw refuse('the token has expired');
  return node;
}

/** Where a launch holds one node, its token already says who the holder is. */
async function attest(core: Core, active: Active, node: Node, proof: string | undefined): Promise<void> {
  const provisioner = active.config.provisioners.get(node.provisioner);
  if (!provisioner || node.keyHash !== null || active.config.pools.get(node.pool)?.bootstrap.attestation !== 'required')
    return;
  const expected = { id: node.instanceId ?? '', ref: node.ref ?? '', launch: node.launchId ?? '' };
  try {
    await core.clouds
      .get(active, provisioner)
      .call('attest', async (provider, call) => provider.attest?.(proof ?? '', expected, call));
  } catch (thrown) {
    const error = asCloudError(thrown);
    const message = core.configs.scrub(`The identity of ${node.name} can't be verified: ${error.message}`);
    core.log.warn({ node: node.id }, message);
    throw new MusterError(error.kind === 'auth' ? 'forbidden' : 'retry_later', message);
  }
}

export async function join(core: Core, token: string, input: Join): Promise<NodeOutput<'join'>> {
  // A read turns away bad tokens without taking the writer's time.
  const seen = await core.ledger.read(async (db) => {
    const active = await core.configs.current(db);
    return { active, node: await joiner(db, active, token, input, core.clock.now()) };
  });
  await attest(core, seen.active, seen.node, input.attestation);

  return core.ledger.write(async (tx) => {
    const active = await core.configs.current(tx);
    const node = await joiner(tx, active, token, input, tx.now);
    const event = node.keyHash === null ? { type: 'node.joined', message: `${node.name} has joined` } : undefined;
    await changeNode(tx, node, { keyHash: sha256(input.key), boot: 'booting', heartbeatAt: tx.now }, event);
    const refs = Object.entries(active.config.pools.get(node.pool)?.bootstrap.credentials ?? {});
    const credentials = Object.fromEntries(
      refs.map(([name, ref]) => [name, active.secrets.get(ref).bytes().toString('base64')]),
    );
    return { nodeId: node.id, name: node.name, zone: node.zone ?? '', setHostname: node.named === 1, credentials };
  });
}
