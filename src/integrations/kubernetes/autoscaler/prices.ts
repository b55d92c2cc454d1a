import { type Timestamp, timestampMs } from '@bufbuild/protobuf/wkt';
import type { Pod } from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import { MusterError } from '../../../model/errors.js';
import { parseQuantity } from '../../../model/units.js';
import type { Option } from '../../../service/host.js';
import { type Labels, MARKET_LABEL, TYPE_LABEL } from '../labels.js';
import { isGpuResource } from './template.js';

type Period = Partial<Record<'start' | 'end' | 'oldStart' | 'oldEnd', Timestamp>>;

function quantityOf(text: string): number {
  const quantity = parseQuantity(text);
  if (quantity !== undefined) return quantity;
  throw new MusterError('invalid_argument', `${JSON.stringify(text)} is not a quantity`);
}

export function hoursOf({ oldStart, oldEnd, start = oldStart, end = oldEnd }: Period): number {
  const ms = start && end ? timestampMs(end) - timestampMs(start) : -1;
  if (ms < 0)
    throw new MusterError('invalid_argument', 'A price needs a start time, and an end time that is no earlier');
  return ms / 3_600_000;
}

/** For a node that the autoscaler made up: the machine that its labels name, or else the one that is bought next. */
export function machinePrice(options: readonly Option[], labels: Labels): number {
  const named = options.find(
    ({ machine }) => machine.type === labels[TYPE_LABEL] && machine.market === (labels[MARKET_LABEL] ?? machine.market),
  );
  const { spec, machine } = named ?? (options[0] as Option);
  if (spec.costPerHour !== undefined) return spec.costPerHour;
  throw new MusterError('wrong_state', `The price of ${machine.key} is not known: set its costPerHour`);
}

/** The least that an hour of the pod could cost: its largest share of a machine, at that machine's price. */
export function podPrice(options: readonly Option[], pod: Pod | undefined): number {
  const requests = pod?.spec?.containers.flatMap(({ resources }) => Object.entries(resources?.requests ?? {})) ?? [];
  const total = (wanted: (name: string) => boolean): number =>
    requests.reduce((sum, [name, { text }]) => sum + (wanted(name) ? quantityOf(text) : 0), 0);
  const needs = {
    cpu: total((name) => name === 'cpu'),
    memory: total((name) => name === 'memory') / 2 ** 20,
    gpu: total(isGpuResource),
  };
  const prices = options.flatMap(({ spec }) => {
    const shares = (['cpu', 'memory', 'gpu'] as const).map((key) => needs[key] && needs[key] / (spec[key] ?? 0));
    const price = (spec.costPerHour ?? Number.NaN) * Math.max(...shares);
    return Number.isFinite(price) ? [price] : [];
  });
  if (prices.length) return Math.min(...prices);
  throw new MusterError('wrong_state', 'No machine with a known price has what the pod requests');
}
