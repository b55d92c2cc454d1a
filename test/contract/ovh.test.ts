import { ovh } from '../../src/clouds/ovh/definition.js';
import { startOvh } from '../fakes/ovh.js';
import { connect, describeContract } from './suite.js';

describeContract('ovh', {
  can: {
    replay: 'never',
    tags: false,
    lookupLag: true,
    model: true,
    retryAfter: true,
    catalog: true,
    check: true,
    singleLookups: true,
    failAcceptedDeletion: true,
  },
  open: async () => connect(ovh, await startOvh()),
});
