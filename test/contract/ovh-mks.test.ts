import { describe } from 'vitest';
import { ovhMks } from '../../src/clouds/ovh-mks/definition.js';
import { startOvhMks } from '../fakes/ovh-mks.js';
import { faultCases } from './cases/faults.js';
import { type Contract, connect, describeContract, drive } from './suite.js';

const contract: Contract = {
  // The cases that `model` adds to these expect user data to arrive, and managed nodes take none.
  can: { replay: 'never', lookupLag: true, retryAfter: true, catalog: true, check: true },
  open: async () => connect(ovhMks, await startOvhMks()),
};

describeContract('ovh-mks', contract);
describe('the ovh-mks adapter under faults', () => faultCases(contract, async () => drive(await contract.open())));
