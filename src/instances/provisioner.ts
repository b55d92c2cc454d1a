import type { CloudError, ErrorClass } from '../clouds/errors.js';
import type { CloudLink } from '../clouds/link.js';
import type { Active } from '../fleet/configs.js';
import { type Core, storable } from '../fleet/core.js';
import type { Lease } from '../fleet/lease.js';
import type { ProblemText } from '../ledger/problems.js';
import { MusterError } from '../model/errors.js';

/** One provisioner's account, under its lease and the configuration that a pass began with. */
export interface Account {
  lease: Lease;
  core: Core;
  name: string;
  active: Active;
  link: CloudLink;
}

export async function accountOf(lease: Lease, name: string): Promise<Account> {
  const { core } = lease;
  const active = await core.ledger.read((db) => core.configs.current(db));
  const provisioner = active.config.provisioners.get(name);
  if (!provisioner) throw new MusterError('not_found', `The provisioner ${name} has been removed`);
  return { lease, core, name, active, link: core.clouds.get(active, provisioner) };
}

const REMEDIES: Record<ErrorClass, string> = {
  capacity: 'Muster tries again by itself. More zones or machines in the pool make this rarer.',
  quota: "Raise the account's quota, or add machines that draw on another.",
  throttled: "Lower the provisioner's rateLimits, or ask the cloud for higher ones.",
  auth: "Fix the provisioner's credentials or permissions, then run `muster config reload`.",
  invalid: 'Fix the setting that the cloud names, then run `muster config reload`. `muster doctor` checks it.',
  unknown: "Check the cloud's status and the network. Muster tries again by itself.",
};

export function explain(core: Core, what: string, error: CloudError): ProblemText {
  const cause = error.message.includes(error.code) ? error.message : `${error.code}: ${error.message}`;
  return {
    message: storable(core, `${what}: ${cause}`),
    remedy: storable(core, error.advice.remedy ?? REMEDIES[error.kind]),
  };
}
