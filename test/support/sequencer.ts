import { basename } from 'node:path';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Starts the named files first, in this order, so that no long test is left running alone at the end. */
export function slowestFirst(...names: string[]) {
  const rank = ({ moduleId }: TestSpecification) => {
    const index = names.indexOf(basename(moduleId, '.test.ts'));
    return index < 0 ? names.length : index;
  };
  return class extends BaseSequencer {
    override async sort(files: TestSpecification[]) {
      return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
    }
  };
}
