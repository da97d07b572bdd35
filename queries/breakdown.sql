-- Where the run's time goes, in parts that add up to it, each beside its floor.
-- Compute is split by kind of kernel on a GPU or TPU, and by engine on an NPU. Time in which several
-- run goes to the busiest of them. The rest is split by cause, as in `stalls`.
--
-- column kind: `compute`, `exposed` (bytes move, and nothing computes) or `idle`, as in `overlap`.
--   NULL for `(all)`, and where the trace does not tell compute from waiting
-- column part: `(all)` for the run. A `category` or an `engine` of `gpnpu_slice`, or `compute` on a
--   core with one engine. A cause as in `gaps`, `set_up`, or `lost` where the profiler lost kernels
-- column duration (time): Its time
-- column share (share): `duration` over the run's length
-- column floor (time): The least time that its work could take. For `(all)`, the `higher_floor` of
--   `floor`. For kernels, the sum of their roofline floors, with those of unknown cost at their full
--   time. For an engine, its own busy time. For a wait, the transfer that compute is too short to hide
-- column note: How much is of unknown cost or stalled, or what the part is
INCLUDE PERFETTO MODULE gpnpu.compute;
INCLUDE PERFETTO MODULE gpnpu.waits;

WITH runs AS MATERIALIZED (
  SELECT trace, core, core_id, m.unit, hosted, gpnpu_shows_waits!() AS shows_waits, start_time, end_time,
    total, floor, compute_floor, higher_floor, note
  FROM gpnpu_machine AS m JOIN gpnpu_floor USING (trace, core)
),
computing AS MATERIALIZED (
  SELECT core_id, part, duration, unknown_cost, sum(duration) OVER (PARTITION BY core_id) AS all_compute,
    CASE WHEN hosted = 1 THEN round(coalesce(least, 0)) + unknown_cost
      WHEN count(*) OVER (PARTITION BY core_id) = 1 THEN compute_floor ELSE busy END AS floor
  FROM gpnpu_compute_parts!() AS by_part JOIN runs USING (core_id) WHERE shows_waits = 1
),
-- Each moment of a run is in one of these spans: bytes move, the host sets up, or neither.
stalled AS (
  SELECT core_id, CASE WHEN is_exposed THEN 'exposed' ELSE 'idle' END AS kind,
    CASE sort WHEN 'set_up' THEN sort ELSE cause END AS part, cause, sum(length) AS duration
  FROM _gpnpu_stalls!(gpnpu_span) AS stalls JOIN runs USING (core_id)
  WHERE moment >= start_time AND moment < end_time GROUP BY 1, 2, 3, 4
),
waiting AS (
  SELECT core_id, kind, part, sum(duration) OVER alike AS duration, cause,
    row_number() OVER (PARTITION BY core_id, kind, part ORDER BY duration DESC, cause) AS place
  FROM stalled WINDOW alike AS (PARTITION BY core_id, kind, part)
),
-- What the bandwidth floor exceeds the compute by must be waited for: on the bytes first.
unhidden AS (
  SELECT core_id, kind, part, duration, cause,
    coalesce(floor, 0) - coalesce(all_compute, 0) + duration - sum(duration) OVER (
      PARTITION BY core_id ORDER BY kind, part <> 'off_chip_transfer', duration DESC, part) AS needed
  FROM waiting JOIN runs USING (core_id)
  LEFT JOIN (SELECT DISTINCT core_id, all_compute FROM computing) AS totals USING (core_id)
  WHERE place = 1
),
parts (core_id, kind, part, duration, floor, note) AS (
  SELECT core_id, NULL, '(all)', total, higher_floor, note FROM runs
  UNION ALL SELECT core_id, 'compute', part, duration, floor,
    CASE WHEN unknown_cost > 0 THEN CAST(ceil(1e2 * unknown_cost / duration) AS INT)
      || '% of it is of unknown cost, and counts at its full time'
      WHEN stalled > 0 THEN CAST(ceil(1e2 * stalled / duration) AS INT) || '% of it is stalls, mostly '
        || coalesce(operation, 'unnamed') || ', which its floor leaves out' END
  FROM computing LEFT JOIN gpnpu_stalls_in_compute!() AS stalls USING (core_id)
  UNION ALL SELECT core_id, kind, part, duration,
    CASE WHEN needed > duration THEN duration WHEN needed > 0 THEN needed ELSE 0 END,
    CASE WHEN part = 'set_up' THEN 'the largest is ' || cause
      WHEN part IN ('preamble', 'epilogue') THEN 'the runtime takes this time, whatever the kernel'
      WHEN part = 'unknown' THEN 'nothing in the trace explains it' END
  FROM unhidden
  UNION ALL SELECT core_id, 'idle', 'lost', sum(end_time - start_time), NULL,
    'kernels that the profiler lost may have run here'
  FROM (SELECT core_id, start_time, end_time FROM gpnpu_busy WHERE kind = 'lost') AS losses GROUP BY core_id
  UNION ALL SELECT core_id, NULL, cause, total, NULL, 'a coarse trace cannot show waits'
  FROM gpnpu_unrecorded_waits!() AS unrecorded JOIN runs USING (core_id)
)
SELECT trace, core, unit, kind, part, CAST(duration AS BIGINT) AS duration,
  CAST(duration AS DOUBLE) / nullif(total, 0) AS share, CAST(p.floor AS BIGINT) AS floor, p.note
FROM parts AS p JOIN runs USING (core_id)
ORDER BY trace, core_id, part <> '(all)', coalesce(kind, ''), duration DESC, part
