import { CloudError } from '../errors.js';
import type { Instance, InstanceState, Ownership } from '../provider.js';
import { type Result, unreachable } from './connection.js';
import { type HostSettings, SSH_ZONE } from './definition.js';

/** A host in any other phase has no instance: a reservation is only a promise of one. */
const STATES = {
  configuring: 'starting',
  starting: 'starting',
  running: 'running',
  stopped: 'stopped',
  failed: 'failed',
  going: 'going',
  stuck: 'going',
} as const satisfies Record<string, InstanceState>;

type Phase = keyof typeof STATES | 'free' | 'unfit' | 'reserved';

/** Whose node a host is. No value has a space in it. */
export interface Tenancy {
  id: string;
  owner: Ownership;
  nodeId?: string;
}

export interface Status {
  phase: Phase;
  /** Why it is unfit, failed or stuck. */
  detail: string;
  tenancy?: Tenancy;
  /** Its last boot failed. */
  suspect: boolean;
  cpu?: number;
  memory?: number;
  address?: string;
  console: string;
}

export function writeTenancy({ id, owner, nodeId = '' }: Tenancy): string {
  return [id, owner.cluster, owner.ledger, owner.pool, owner.launch, nodeId].join(' ');
}

function readTenancy(record: string): Tenancy {
  const [id = '', cluster = '', ledger = '', pool = '', launch = '', nodeId] = record.split(' ');
  return { id, owner: { cluster, ledger, pool, launch }, nodeId };
}

function isPhase(word: string): word is Phase {
  return Object.hasOwn(STATES, word) || ['free', 'unfit', 'reserved'].includes(word);
}

/** The phase comes last, so an answer that has one is whole. Login scripts may print anything around it. */
export function readStatus(host: HostSettings, { stdout, stderr, address }: Result): Status {
  const facts = new Map(
    [...stdout.matchAll(/muster-host (\w+) (.*)/g)].map(([, name, value]) => [name, value?.trim()]),
  );
  const [phase = '', ...detail] = facts.get('phase')?.split(' ') ?? [];
  if (phase === 'away') throw unreachable(host, 'it is shutting down');
  if (!isPhase(phase)) {
    const why = facts.get('error') ?? (stderr.trim().slice(-300) || 'it gave no answer');
    const needs = host.os === 'linux' ? 'root, or sudo without a password' : 'an administrator';
    throw new CloudError('invalid', 'CommandFailed', `${host.address} can't run Muster's commands: ${why}`, {
      remedy: `Check that the host runs ${host.os}. Its user must be ${needs}.`,
    });
  }
  const record = facts.get('record');
  return {
    phase,
    detail: detail.join(' '),
    tenancy: record ? readTenancy(record) : undefined,
    suspect: facts.has('suspect'),
    cpu: Number(facts.get('cpu')) || undefined,
    memory: Number(facts.get('memory')) || undefined,
    address,
    console: Buffer.from(facts.get('console') ?? '', 'base64').toString(),
  };
}

export function instanceOn(host: HostSettings, tenancy: Tenancy, state: InstanceState): Instance {
  return { ...tenancy, ref: `${host.address}/${tenancy.id}`, state, type: host.type, zone: SSH_ZONE };
}

export function splitRef(ref: string): { address: string; id: string } {
  const [address = '', id = ''] = ref.split('/');
  return { address, id };
}

export function instanceOf(host: HostSettings, { phase, detail, tenancy, address }: Status): Instance | undefined {
  if (!tenancy || phase === 'free' || phase === 'unfit' || phase === 'reserved') return undefined;
  const error = phase === 'failed' && new CloudError('unknown', 'BootFailed', `On ${host.address}, ${detail}`);
  return { ...instanceOn(host, tenancy, STATES[phase]), address, ...(error && { error }) };
}
