"""Run a yardstick job as DuckDB SQL, with no Python for each record: JOB OUT INPUT."""

import os
import sys

import duckdb

from benchmarks.jobs.case import CORES, files_in

TSV = "read_csv($files, header=false, delim='\t', quote='', auto_detect=false, columns={%s})"
LINES = TSV % "'t': 'varchar'"
DOCS = TSV % "'d': 'int', 't': 'varchar'"
RECORDS = TSV % "'k': 'varchar', 'v': 'varchar'"
QUERIES = {
    "wordcount": f"""
        select w, count(*) from (select unnest(string_split(t, ' ')) w from {LINES})
        group by w order by w""",
    "bigrams": f"""
        select a, b, count(*) from (
            select unnest(w[:-2]) a, unnest(w[2:]) b
            from (select list_prepend(d::varchar, string_split(t, ' ')) w from {DOCS}))
        group by all order by a, b""",
    "index": f"""
        select w, string_agg(d::varchar, ',' order by d)
        from (select d, unnest(list_distinct(string_split(t, ' '))) w from {DOCS})
        group by w order by w""",
    "sort": f"from {RECORDS} order by k",
    "visits": """
        select u, sum(s) || ',' || sum(bytes) from (
            select "user" u, bytes,
                (ts - lag(ts, 1, -1000000000) over (partition by "user" order by ts) > 1800)::int s
            from read_json($files))
        group by u order by u""",
}


def main(name, out, folder):
    os.mkdir(out)
    database = duckdb.connect(config={"threads": CORES, "autoinstall_known_extensions": False})
    database.execute(
        f"copy ({QUERIES[name]}) to $part (format csv, delimiter '\t', header false)",
        {"files": files_in(folder), "part": f"{out}/part-0"},
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
