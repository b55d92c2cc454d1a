import { defineConfig } from 'vitest/config';

if (!process.env.MUSTER_LIVE_CONFIG || !process.env.MUSTER_LIVE_PROVISIONER) {
  console.error(
    'This launches instances that cost money. Set MUSTER_LIVE_CONFIG to a configuration file, and ' +
      'MUSTER_LIVE_PROVISIONER to one of its provisioners. See docs/clouds/aws.md.',
  );
  process.exit(2);
}

// Every wait has a deadline of its own, and a test that is cut short could launch after its clean-up.
export default defineConfig({
  test: { include: ['test/live/*.test.ts'], reporters: ['verbose'], testTimeout: 0, hookTimeout: 0 },
});
