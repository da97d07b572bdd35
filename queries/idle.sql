-- Why a GPU or TPU is idle, and what the host did meanwhile.
-- A hole is time with no activity. The part of it before the launch of the next activity has
-- returned is `launched_late`: the host was too slow. The rest is `already_queued`: the device had
-- the work and was starting it, or waiting for another stream. The causes' `(all)` rows add up to
-- the `idle` of `overlap`. Threads run side by side, so a cause's other rows may add up to more.
--
-- param limit = 10: How many host ops per cause
-- param by = 'op' (op|module|annotation|source): What to name. An op is the outermost one, as the
--   program called it. Of ranges, modules, annotations and functions, it is the innermost
-- column cause: `launched_late`, `already_queued`, or `no_launch` if the capture has no launch for
--   the activity that ends the hole. Where the host is late because it sets up: `compiling`,
--   `module_loading`, `autotuning`, `graph_capture` or `profiler`
-- column host_op: What ran on the host meanwhile, `(no op)` for time between those, or `(all)`
-- column duration (time): Idle time
-- column share (share): Its part of all idle time
-- column count: How many holes
-- column note: The profiler option or the work that the capture lacks
INCLUDE PERFETTO MODULE gpnpu.intervals;
INCLUDE PERFETTO MODULE gpnpu.nesting;
INCLUDE PERFETTO MODULE gpnpu.producers;

WITH holes AS MATERIALIZED (
  SELECT core_id, row_number() OVER (ORDER BY core_id, start_time) AS id, hole, cause, start_time, end_time
  FROM gpnpu_hole
),
events AS NOT MATERIALIZED (
  SELECT core_id, thread, coalesce(name, '') AS name, parent, start_time, end_time FROM gpnpu_host_slice
  WHERE end_time > start_time AND CASE $by
    WHEN 'op' THEN kind = 'range' OR (kind = 'op' AND parent IS NULL)
    WHEN 'annotation' THEN kind IN ('annotation', 'range') ELSE kind = $by END
),
hosts AS MATERIALIZED (
  SELECT core_id, start_time, end_time FROM gpnpu_machine WHERE core_id IN (SELECT core_id FROM events)
),
in_window AS MATERIALIZED (
  SELECT e.* FROM events AS e JOIN hosts AS h USING (core_id)
  WHERE e.start_time < h.end_time AND e.end_time > h.start_time
),
running AS MATERIALIZED (SELECT * FROM gpnpu_innermost!(in_window) AS stretches),
-- Time in which two threads run the same op counts once.
named AS MATERIALIZED (
  SELECT core_id, row_number() OVER () AS id, name, start_time, end_time FROM (
    SELECT core_id, name, start_time, end_time FROM gpnpu_disjoint!(running, (core_id, name)) AS in_op
    UNION ALL SELECT core_id, '(no op)', start_time, end_time FROM gpnpu_complement!(running, hosts, (core_id)) AS in_none
  ) AS both_kinds
),
shared AS MATERIALIZED (SELECT * FROM gpnpu_overlapping!(holes, named, (core_id)) AS pairs),
totals AS MATERIALIZED (
  SELECT core_id, cause, 0 AS is_op, '(all)' AS host_op, sum(end_time - start_time) AS duration,
    count(DISTINCT hole) AS holes
  FROM holes GROUP BY core_id, cause
  UNION ALL
  SELECT s.core_id, cause, 1, name, sum(s.end_time - s.start_time), count(DISTINCT hole)
  FROM shared AS s JOIN holes AS h ON h.id = a_id JOIN named AS n ON n.id = b_id
  GROUP BY s.core_id, cause, name
),
-- No device takes a millisecond to start work that it has.
held AS MATERIALIZED (
  SELECT core_id, sum(h.end_time - h.start_time) AS held_long
  FROM holes AS h JOIN gpnpu_machine USING (core_id)
  WHERE cause = 'already_queued' AND h.end_time - h.start_time > ticks_per_second / 1000
  GROUP BY core_id
),
ranked AS MATERIALIZED (
  SELECT core_id, cause, host_op, duration, holes,
    row_number() OVER (PARTITION BY core_id, cause ORDER BY is_op, duration DESC, host_op) - 1 AS place,
    max(duration) OVER (PARTITION BY core_id, cause) AS of_cause,
    sum(duration * (1 - is_op)) OVER (PARTITION BY core_id) AS whole
  FROM totals
)
SELECT trace, core, unit, cause, host_op, CAST(duration AS BIGINT) AS duration,
  CAST(duration AS DOUBLE) / whole AS share, holes AS count,
  CASE WHEN hosted = 0 THEN 'only a capture of a GPU or TPU has launches: see `gaps` and `stalls`'
    WHEN row_number() OVER (PARTITION BY core_id ORDER BY of_cause DESC, cause, place) > 1 THEN NULL
    WHEN core_id IN (SELECT core_id FROM gpnpu_busy WHERE kind = 'lost')
      THEN 'the time of kernels that the profiler lost is left out: see `unknown` in `overlap`'
    WHEN cause IS NULL THEN 'the device is never idle'
    WHEN cause = 'no_launch' AND duration = whole THEN gpnpu_how_to_record!('launches')
    WHEN 2 * held_long > whole THEN 'launched work waits for over 1 ms at a time, so the device may'
      || ' be running work that the capture lacks: from another process, or from before it began'
    WHEN core_id IN (SELECT core_id FROM hosts) THEN NULL
    WHEN gpnpu_is_compiled!() THEN 'XLA recorded no ' || $by || ' on the host'
    ELSE gpnpu_how_to_record!($by)
  END AS note
FROM gpnpu_machine LEFT JOIN (SELECT * FROM ranked WHERE place <= $limit) AS shown USING (core_id)
LEFT JOIN held USING (core_id)
ORDER BY trace, core_id, of_cause DESC, cause, place
