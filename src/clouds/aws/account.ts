import { asCloudError, CloudError } from '../errors.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';
import { findSubnets } from './subnets.js';

async function lacksSubnets(api: Api, call: Call): Promise<boolean> {
  try {
    return !(await findSubnets(api, api.context.provisioner.settings.subnets, call)).length;
  } catch (error) {
    // A policy without this permission must not keep every slot for ever.
    if (asCloudError(error).code === 'UnauthorizedOperation') return false;
    throw error;
  }
}

/**
 * Only the credentials say which account is meant, and another account's find no instance either. So "not found" for
 * all of these is passed on only by credentials that can see one of the provisioner's subnets.
 */
export async function inOwnAccount<A>(api: Api, answers: Map<string, A>, call: Call): Promise<Map<string, A>> {
  if (!answers.size || [...answers.values()].some((answer) => answer !== 'absent')) return answers;
  if (!(await lacksSubnets(api, call))) return answers;
  throw new CloudError(
    'auth',
    'OtherAccount',
    "These credentials find neither the instances nor the provisioner's subnets",
    {
      remedy:
        'Use the credentials of the account that has them. If the subnets were deleted, set `subnets` to one that exists',
    },
  );
}
