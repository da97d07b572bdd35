-- The parts of a core's compute, and the least time that each could take.

INCLUDE PERFETTO MODULE gpnpu.intervals;
INCLUDE PERFETTO MODULE gpnpu.waits;

-- The compute of the cores on which it has parts: kinds of kernel on a GPU or TPU, and engines on an
-- NPU. A kernel's `least` time is the longer of its FLOPs and its bytes at their peaks, as in
-- `roofline`, and no more than it took. It is NULL where the cost or a peak is unknown.
-- returns: `core_id`, `hosted`, `part`, `start_time`, `end_time`, `least`, `is_memory_bound`
CREATE PERFETTO MACRO gpnpu_compute_work() RETURNS TableOrSubquery AS (
  SELECT core_id, hosted, part, start_time, end_time,
    CASE WHEN _on_memory + _on_flops IS NULL THEN NULL
      WHEN _on_memory > duration OR _on_flops > duration THEN duration
      WHEN _on_memory > _on_flops THEN _on_memory ELSE _on_flops END AS least,
    _on_memory > _on_flops AS is_memory_bound
  FROM (
    SELECT core_id, hosted, start_time, end_time, duration,
      coalesce(engine, CASE hosted WHEN 1 THEN coalesce(category, 'other') ELSE 'compute' END) AS part,
      inside * coalesce(op_bytes, off_chip_read_bytes + off_chip_write_bytes) / read_peak AS _on_memory,
      -- A copy or a fused kernel has only its bytes to go by.
      CASE WHEN op_bytes IS NOT NULL AND coalesce(op_flops, 0) = 0 THEN 0
        ELSE inside * coalesce(op_flops, flops)
          / coalesce(CAST(op_peak AS DOUBLE) / ticks_per_second, flops_peak) END AS _on_flops
    FROM gpnpu_slice JOIN (
      SELECT core_id, hosted, read_peak, flops_peak, ticks_per_second FROM gpnpu_machine
      WHERE hosted = 1 OR core_id IN (SELECT core_id FROM gpnpu_slice WHERE engine IS NOT NULL)
    ) AS _cores USING (core_id)
    WHERE role = 'compute' AND end_time > start_time
  ) AS _costed
);

-- The time in which an NPU's core is blocked in the middle of its compute, as a call is on a busy
-- memory bank. A wait that reaches outside the compute may be for it, and does not count. Nor does
-- any on a core with several engines, where it may hold just one. A GPNPU has none.
--   compute  [0-----------6]     [9------12]
--   blocked      [2-3]       [7-----10]         1
-- returns: `core_id`, the time that it is `stalled`, and the `operation` with most of it
CREATE PERFETTO MACRO gpnpu_stalls_in_compute() RETURNS TableOrSubquery AS (
  WITH _others AS MATERIALIZED (SELECT core_id FROM gpnpu_machine WHERE hosted = 0 AND coalesce(level, '') = ''),
  _waits AS MATERIALIZED (
    SELECT core_id, id, gpnpu_slice_operation!() AS operation, start_time, end_time FROM gpnpu_slice
    WHERE role = 'blocked' AND one_engine IS NULL AND end_time > start_time
      -- Said twice, or DuckDB would first hash the waits of every GPNPU in a store.
      AND core_id IN (SELECT core_id FROM _others) AND core_id IN (
        SELECT core_id FROM gpnpu_slice WHERE role = 'compute' AND core_id IN (SELECT core_id FROM _others)
        GROUP BY core_id HAVING min(coalesce(engine, '')) = max(coalesce(engine, '')))
  ),
  _computing AS MATERIALIZED (
    SELECT core_id, start_time, end_time FROM gpnpu_busy
    WHERE kind = 'compute' AND core_id IN (SELECT core_id FROM _waits)
  ),
  _by_operation AS (
    SELECT core_id, operation, sum(_added) AS _length FROM (
      SELECT core_id, operation, gpnpu_added_time!((core_id)) AS _added
      FROM gpnpu_covered_by_disjoint!(_waits, id, _computing, (core_id)) AS _inside JOIN _waits USING (core_id, id)
      WHERE covered = end_time - start_time
    ) AS _apart GROUP BY core_id, operation
  )
  SELECT core_id, stalled, operation FROM (
    SELECT core_id, operation, sum(_length) OVER (PARTITION BY core_id) AS stalled,
      row_number() OVER (PARTITION BY core_id ORDER BY _length DESC, operation) AS _place
    FROM _by_operation
  ) AS _ranked WHERE _place = 1
);

-- Each core's compute time, shared out among its parts. Time in which several parts run goes to the
-- busiest of them, so a lesser engine keeps only what the others do not hide:
--   matrix  [0-----------6]          6, and busy for 6
--   vector        [3---------8]      2, and busy for 5
-- Kernels of known cost come before the rest, and `other` last, since it holds the loops around ops.
-- returns: `core_id`, `part`, `duration`, the time that it is `busy`, the sum of its kernels'
-- `least` times, and its time of `unknown_cost`
CREATE PERFETTO MACRO gpnpu_compute_parts() RETURNS TableOrSubquery AS (
  WITH _work AS MATERIALIZED (
    SELECT core_id, part, CAST(hosted = 1 AND least IS NULL AS INT) AS _unknown, least, start_time, end_time
    FROM gpnpu_compute_work!() AS _slices
  ),
  _pieces AS MATERIALIZED (SELECT * FROM gpnpu_disjoint!(_work, (core_id, part, _unknown)) AS _apart),
  _ranked AS (
    SELECT core_id, part, _unknown, sum(end_time - start_time) AS busy, row_number() OVER (
      PARTITION BY core_id ORDER BY _unknown, part = 'other', sum(end_time - start_time) DESC, part) AS _place
    FROM _pieces GROUP BY core_id, part, _unknown
  ),
  -- One running sum tells what runs: each of the first 40 parts has a bit, and the highest bit wins.
  -- Any further parts are counted in the low bits, and the first of them takes their time.
  _weighed AS MATERIALIZED (
    SELECT *, CASE WHEN _place <= 40 THEN CAST(1 AS BIGINT) << (61 - _place) ELSE 1 END AS _weight FROM _ranked
  ),
  _mixes AS MATERIALIZED (
    SELECT core_id, _running, sum(length) AS length FROM (
      SELECT core_id, CAST(sum(_step) OVER so_far AS BIGINT) AS _running,
        lead(moment) OVER so_far - moment AS length
      FROM (
        SELECT core_id, CASE _sign WHEN 1 THEN start_time ELSE end_time END AS moment, _sign * _weight AS _step
        FROM _pieces JOIN _weighed USING (core_id, part, _unknown)
        CROSS JOIN (SELECT 1 AS _sign UNION ALL SELECT -1) AS _signs
      ) AS _points
      WINDOW so_far AS (PARTITION BY core_id ORDER BY moment, _step ROWS UNBOUNDED PRECEDING)
    ) AS _swept WHERE length > 0 GROUP BY core_id, _running
  ),
  _shares AS (
    SELECT core_id, part, _unknown, busy, sum(CASE WHEN _place <= 41 AND _running >= _weight
      AND _running < CAST(1 AS BIGINT) << CASE WHEN _place <= 41 THEN 62 - _place ELSE 0 END
      THEN length ELSE 0 END) AS duration
    FROM _weighed JOIN _mixes USING (core_id) GROUP BY core_id, part, _unknown, busy
  )
  SELECT core_id, part, sum(duration) AS duration, sum(busy) AS busy, max(least) AS least,
    sum(_unknown * duration) AS unknown_cost
  FROM _shares JOIN (SELECT core_id, part, sum(least) AS least FROM _work GROUP BY core_id, part) AS _costs
    USING (core_id, part)
  GROUP BY core_id, part
  UNION ALL
  SELECT core_id, 'compute', sum(end_time - start_time), sum(end_time - start_time), NULL, 0
  FROM (SELECT core_id, start_time, end_time FROM gpnpu_busy WHERE kind = 'compute') AS _stretches
  WHERE core_id NOT IN (SELECT core_id FROM _weighed) GROUP BY core_id
);
