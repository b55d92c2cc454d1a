import { readFileSync } from 'node:fs';
import { expandHostlist } from '../hostlist.js';

/** The names that each job in SLURM_RESUME_FILE waits for, where it waits for several. */
export function readResumeFile(path: string): string[][] {
  const { jobs } = JSON.parse(readFileSync(path, 'utf8')) as { jobs?: Record<string, unknown>[] };
  if (!Array.isArray(jobs)) throw new Error('It has no list of jobs');
  // In Slurm 22.05, the key is `nodes`.
  return jobs.map((job) => expandHostlist(String(job.nodes_resume ?? job.nodes ?? ''))).filter((job) => job.length > 1);
}
