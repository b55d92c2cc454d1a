import { aws } from '../../../src/clouds/aws/definition.js';
import { drive } from '../../contract/driver.js';
import { connect, type Overrides } from '../../contract/harness.js';
import { type Ec2Options, startEc2 } from '../ec2.js';

/** The AWS adapter on a fake EC2, for the length of the current test. */
export async function openAws(overrides: Overrides = {}, options: Ec2Options = {}) {
  const ec2 = await startEc2(options);
  const driver = await drive(await connect(aws, ec2, overrides));
  return {
    ec2,
    driver,
    model: ec2.model,
    /** The parameters of the last launch that made an instance. */
    sent: () => Object.fromEntries(ec2.model.all.at(-1)?.data.params.flat ?? []),
  };
}
