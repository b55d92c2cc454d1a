import type { Machine } from '../../config/types.js';
import { asCloudError } from '../errors.js';
import { failedCheck, ifAllowed, unchecked } from '../kit/probes.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';
import type { AwsSettings } from './settings.js';

/** Service Quotas' codes for running vCPUs, by how a type's name starts. The first match wins. */
const QUOTAS: [family: RegExp, onDemand: string, spot?: string][] = [
  [/^dl\d/, 'L-6E869C2A', 'L-85EED4F7'],
  [/^inf\d/, 'L-1945791B', 'L-B5D1601B'],
  [/^trn\d/, 'L-2C3B7624', 'L-6B0D517C'],
  [/^hpc\d/, 'L-F7808C92'],
  [/^u/, 'L-43DA4232'],
  [/^(g|gr|vt)\d/, 'L-DB2E81BA', 'L-3819A6DF'],
  [/^f\d/, 'L-74FC7D96', 'L-88CF9481'],
  // The spot quota of later P types has been kept apart from this one.
  [/^p[2-4]/, 'L-417A185B', 'L-7212CCBC'],
  [/^p\d/, 'L-417A185B'],
  [/^x\d/, 'L-7295265B', 'L-E3A00192'],
  [/^([acdhimrtz]|i[ms])\d/, 'L-1216C47A', 'L-34B43A08'],
];

/** A new account may run no GPU type at all, and a dry run does not say so. */
export async function checkQuota(api: Api, machine: Machine<AwsSettings>, cpus: number, call: Call): Promise<string> {
  const [, onDemand, spot] = QUOTAS.find(([family]) => family.test(machine.type)) ?? [];
  const QuotaCode = machine.market === 'spot' ? spot : onDemand;
  if (!QuotaCode) throw unchecked(`Muster does not know which quota ${machine.type} counts against`);
  const { GetServiceQuotaCommand, ServiceQuotasClient } = await import('@aws-sdk/client-service-quotas');
  const client = new ServiceQuotasClient(api.options);
  const command = new GetServiceQuotaCommand({ ServiceCode: 'ec2', QuotaCode });
  const answer = api
    .send(call, 'pricing', (to) => client.send(command, to))
    .catch((thrown: unknown) => {
      const error = asCloudError(thrown);
      // A launch does not need this service, and a private network may have no way to it.
      throw error.kind === 'auth' ? error : unchecked(`Service Quotas did not give ${QuotaCode}: ${error.message}`);
    });
  const { Quota } = await ifAllowed(answer, 'servicequotas:GetServiceQuota');
  if (Quota?.Value === undefined) throw unchecked(`Service Quotas has no value for ${QuotaCode}`);
  const allows = `"${Quota.QuotaName}" allows ${Quota.Value} vCPUs`;
  if (Quota.Value < cpus) {
    throw failedCheck(
      `${allows}, and one ${machine.type} has ${cpus}`,
      `Ask for more of ${QuotaCode} in Service Quotas`,
    );
  }
  return `${allows}: ${Math.floor(Quota.Value / cpus)} of these, if nothing else uses it`;
}
