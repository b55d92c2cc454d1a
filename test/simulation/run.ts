import { parseArgs } from 'node:util';
import type { World } from '../support/world.js';
import { simulate, simulateBurst, simulateMany, simulateSteadyDay } from './simulate.js';

const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '1000' },
    from: { type: 'string', default: '1' },
    burst: { type: 'boolean' },
    steady: { type: 'boolean' },
    trace: { type: 'boolean' },
  },
});
const [seeds, from] = [Number(values.seeds), Number(values.from)];
if (!Number.isSafeInteger(seeds) || seeds < 1 || !Number.isSafeInteger(from)) {
  console.error('Usage: npm run simulate -- [--seeds N] [--from SEED] [--burst | --steady] [--trace]');
  process.exit(2);
}

const script = values.burst ? simulateBurst : values.steady ? simulateSteadyDay : simulate;
try {
  console.table(await simulateMany(script, from, seeds));
  console.log(`${seeds} seeds passed, from ${from}`);
} catch (error) {
  const { message, cause, world } = error as Error & { world?: World };
  if (values.trace && world) {
    console.error(
      JSON.stringify(world.config),
      JSON.stringify(Object.values(world.clouds).map(({ traits, model }) => [traits, model.behaviour])),
    );
    const start = world.clock.now() - world.clock.elapsed();
    for (const line of world.sqlite
      .prepare("select (time - ?) || ' ' || type || ' ' || message from events")
      .pluck()
      .iterate(start))
      console.error(line);
    console.error(cause);
  }
  console.error(`${message}\nTo see it again: npm run simulate -- --seeds 1 --from SEED --trace`);
  process.exitCode = 1;
}
