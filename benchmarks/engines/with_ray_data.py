"""Run word count or sort on a cluster with Ray Data, in its own idiom: ADDRESS JOB OUT INPUT."""

import sys

import ray
from ray.data.datasource import BlockBasedFileDatasink

from benchmarks.jobs.case import files_in


class Lines(BlockBasedFileDatasink):
    def write_block_to_file(self, block, file):
        rows = zip(*(column.to_pylist() for column in block.to_arrow().columns), strict=True)
        file.write("".join("\t".join(map(str, row)) + "\n" for row in rows).encode())


def main(address, job, out, folder):
    ray.init(address)
    ray.data.DataContext.get_current().enable_progress_bars = False
    lines = ray.data.read_text(list(map(str, files_in(folder))))
    if job == "sort":
        result = lines.sort("text")
    else:
        words = lines.map_batches(lambda batch: {"word": " ".join(batch["text"]).split()}, batch_size=10_000)
        result = words.groupby("word").count()
    result.write_datasink(Lines(out, file_format="txt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
