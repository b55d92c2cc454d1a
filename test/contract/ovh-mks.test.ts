import { ovhMks } from '../../src/clouds/ovh-mks/definition.js';
import { startOvhMks } from '../fakes/ovh-mks.js';
import { connect, describeContract } from './suite.js';

describeContract('ovh-mks', {
  can: {
    replay: 'never',
    userData: false,
    lookupLag: true,
    model: true,
    retryAfter: true,
    catalog: true,
    check: true,
    singleLookups: true,
    failAcceptedDeletion: true,
  },
  open: async () => connect(ovhMks, await startOvhMks()),
});
