-- Where a core does not compute, and why.

INCLUDE PERFETTO MODULE gpnpu.intervals;
INCLUDE PERFETTO MODULE gpnpu.producers;
INCLUDE PERFETTO MODULE gpnpu.rows;

-- Whether a core's trace tells waiting from compute. Quadric's coarse trace does not. Use it
-- where `gpnpu_machine` is in scope.
-- returns: 1, or else NULL, so that a figure times it is NULL there
CREATE PERFETTO MACRO gpnpu_shows_waits() RETURNS Expr AS
CASE WHEN NOT gpnpu_is_simulated!() AND level = 'coarse' THEN NULL ELSE 1 END;

-- The cores whose trace does not, with what a report says in place of their waits.
-- returns: `core_id`, `cause`, `operation`
CREATE PERFETTO MACRO gpnpu_unrecorded_waits() RETURNS TableOrSubquery AS (
  SELECT core_id, 'not_recorded' AS cause, '(a coarse trace cannot show waits)' AS operation
  FROM gpnpu_machine WHERE gpnpu_shows_waits!() IS NULL
);

-- The time in which a core computes, or in which kernels that the profiler lost may have run.
-- returns: `core_id`, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_computing() RETURNS TableOrSubquery AS (
  SELECT core_id, start_time, end_time FROM gpnpu_busy WHERE kind IN ('compute', 'lost')
);

-- The cause that a row of `gpnpu_slice` suggests for a wait at the same time. A copy that is only
-- in flight suggests none: where the core waits for it, its done op says so. Nor does the wait of one
-- engine among several: the lane `Gap causes` has those that matter.
-- returns: text, or NULL
CREATE PERFETTO MACRO gpnpu_slice_cause() RETURNS Expr AS
CASE WHEN role = 'blocked' AND one_engine IS NULL THEN cause
  WHEN role = 'fetch' THEN 'instruction_fetch'
  WHEN role = 'transfer' AND in_flight IS NULL
    THEN CASE scope WHEN 'collective' THEN scope ELSE scope || '_transfer' END
END;

-- The operation behind that cause.
-- returns: text
CREATE PERFETTO MACRO gpnpu_slice_operation() RETURNS Expr AS
coalesce(CASE WHEN role = 'blocked' THEN waiting_on END, name);

-- The cause of a wait that no slice explains, from two conditions. Inside an XLA module the device
-- runs on its own, so idle time there is not the host's. Use it where `gpnpu_machine` is in scope.
-- returns: `host`, `already_queued` or `unknown`
CREATE PERFETTO MACRO gpnpu_idle_cause(in_module Expr, was_queued Expr) RETURNS Expr AS
CASE WHEN hosted = 1 AND NOT ($in_module)
  THEN CASE WHEN $was_queued THEN 'already_queued' ELSE 'host' END ELSE 'unknown' END;

-- Those of some gaps in whose first half, or before, the launch of the next kernel returned. For a
-- gap from 10 to 20, a launch that returns at 14 was in time, and one that returns at 15 was late.
-- returns: `core_id`, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_already_queued(gaps TableOrSubquery) RETURNS TableOrSubquery AS (
  SELECT core_id, start_time, end_time FROM $gaps AS _gaps JOIN (
    SELECT core_id, start_time AS end_time, min(launch_end) AS _returned
    FROM _gpnpu_launch GROUP BY core_id, start_time
  ) AS _launches USING (core_id, end_time) WHERE 2 * _returned < start_time + end_time
);

-- What held most of each gap. `during` is a table from `gpnpu_during`, whose events have a `role`,
-- a `cause` and an `operation`. Where blocked slices state causes for half of the gap, the longest
-- of those wins. Otherwise the longest of all wins, if it lasts as long as the unexplained time.
-- So in a gap of 10, a load of 6 is the cause, and with a load of 4 the gap gets no row.
-- returns: `core_id`, `place`, `cause`, and the `operation` behind most of it
CREATE PERFETTO MACRO gpnpu_main_cause(during TableOrSubquery, gaps TableOrSubquery)
RETURNS TableOrSubquery AS (
  WITH _clues AS (
    SELECT core_id, place, CAST(role = 'blocked' AS INT) AS stated, cause, operation,
      low AS start_time, high AS end_time
    FROM $during AS _during WHERE cause IS NOT NULL
  ),
  -- The cause '' gathers all clues of one sort.
  _evidence AS (
    SELECT core_id, place, stated, cause, start_time, end_time FROM _clues
    UNION ALL SELECT core_id, place, stated, '', start_time, end_time FROM _clues
  ),
  _held AS MATERIALIZED (
    SELECT core_id, place, stated, cause, sum(end_time - start_time) AS ticks
    FROM gpnpu_disjoint!(_evidence, (core_id, place, stated, cause)) AS _pieces
    GROUP BY core_id, place, stated, cause
  ),
  _coverage AS MATERIALIZED (
    SELECT core_id, place, end_time - start_time - max(ticks) AS unexplained,
      2 * max(stated * ticks) >= end_time - start_time AS is_stated
    FROM $gaps AS _gaps JOIN _held USING (core_id, place) WHERE cause = ''
    GROUP BY core_id, place, start_time, end_time
  ),
  _causes AS MATERIALIZED (
    SELECT core_id, place, stated, cause FROM gpnpu_first!((
      SELECT * FROM _held JOIN _coverage USING (core_id, place)
      WHERE cause <> '' AND CASE WHEN is_stated THEN stated = 1 ELSE ticks >= unexplained END
    ), (core_id, place), (ticks DESC, stated DESC, cause)) AS _longest
  )
  SELECT core_id, place, cause, operation FROM gpnpu_first!((
    SELECT core_id, place, cause, operation, sum(end_time - start_time) AS ticks, min(start_time) AS began
    FROM _clues JOIN _causes USING (core_id, place, stated, cause)
    GROUP BY core_id, place, cause, operation
  ), (core_id, place), (ticks DESC, began, operation)) AS _longest
);

-- Each core's time with no compute, summed by cause within each stretch between the edges of some
-- spans. A stretch begins at `moment`. `sort` is that of the clue, and `is_exposed` says that bytes move.
CREATE PERFETTO MACRO _gpnpu_stalls(spans TableOrSubquery) RETURNS TableOrSubquery AS (
  WITH _computing AS MATERIALIZED (SELECT * FROM gpnpu_computing!() AS _stretches),
  _stated AS MATERIALIZED (
    SELECT core_id, start_time, end_time, role AS sort, gpnpu_slice_cause!() AS reason,
      coalesce(gpnpu_slice_operation!(), '') AS operation, coalesce(wait_kind, '') AS wait_kind
    FROM gpnpu_slice WHERE end_time > start_time
      AND (role = 'fetch' AND in_flight IS NULL OR role = 'blocked' AND cause IS NOT NULL AND one_engine IS NULL)
  ),
  -- Where the trace states a cause for every wait, as a simulator does, the sweep needs no more.
  _unexplained AS MATERIALIZED (
    SELECT DISTINCT core_id FROM gpnpu_complement!((
      SELECT core_id, start_time, end_time FROM _computing
      UNION ALL SELECT core_id, start_time, end_time FROM _stated
    ), gpnpu_machine, (core_id)) AS _holes
  ),
  _clues AS MATERIALIZED (
    SELECT * FROM _stated
    UNION ALL
    SELECT core_id, start_time, end_time, 'set_up', set_up, '', '' FROM gpnpu_set_up WHERE is_idle = 1
    UNION ALL
    SELECT core_id, start_time, end_time, scope, gpnpu_slice_cause!(), coalesce(name, ''), coalesce(wait_kind, '')
    FROM gpnpu_slice WHERE end_time > start_time AND role = 'transfer' AND in_flight IS NULL
      AND core_id IN (SELECT core_id FROM _unexplained)
  ),
  -- The sweep is quicker on numbers, so each distinct clue gets one.
  _labels AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY reason, operation, wait_kind, sort) AS label,
      CASE sort WHEN 'set_up' THEN 1 WHEN 'blocked' THEN 2 WHEN 'fetch' THEN 3 WHEN 'collective' THEN 4
        WHEN 'on_chip' THEN 5 ELSE 6 END AS _layer
    FROM (SELECT DISTINCT sort, reason, operation, wait_kind FROM _clues) AS _distinct
  ),
  -- Placed in the order of their ends, a clue that has begun is still on until all before it and
  -- itself have ended. The place is the high half of its `mark`, and the label is the low half.
  _marked AS (
    SELECT core_id, start_time, end_time, _layer,
      ((row_number() OVER (PARTITION BY core_id ORDER BY end_time, start_time, label) - 1) << 32) + label AS mark
    FROM _clues JOIN _labels USING (sort, reason, operation, wait_kind)
  ),
  -- One running sum of these steps is the `state`. Its high half counts the clues that have ended.
  -- Below that, it has 1 or 2 in compute, 4 in a transfer, 8 if work is queued, and 16 in each module.
  _intervals AS (
    SELECT core_id, start_time, end_time, _layer, mark, 0 AS step_in, 4294967296 AS step_out FROM _marked
    UNION ALL SELECT core_id, start_time, end_time, 0, 0, 1, -1 FROM _computing
    UNION ALL SELECT core_id, start_time, end_time, 0, 0, 4, -4 FROM gpnpu_busy WHERE kind = 'transfer'
    UNION ALL SELECT core_id, start_time, end_time, 0, 0, 8, -8 FROM gpnpu_already_queued!(
      gpnpu_complement!((SELECT * FROM _computing WHERE core_id IN (SELECT core_id FROM _unexplained)),
        (SELECT * FROM gpnpu_machine WHERE hosted = 1), (core_id))) AS _early
    UNION ALL SELECT core_id, start_time, end_time, 0, 0, 16, -16 FROM gpnpu_region WHERE module IS NOT NULL
    UNION ALL SELECT core_id, start_time, end_time, -1, 0, 0, 0 FROM $spans AS _spans
  ),
  _points AS (
    SELECT core_id, CASE is_end WHEN 1 THEN end_time ELSE start_time END AS moment, _layer, mark,
      CASE is_end WHEN 1 THEN step_out ELSE step_in END AS _step
    FROM _intervals CROSS JOIN (SELECT 0 AS is_end UNION ALL SELECT 1) AS _ends
  ),
  _swept AS (
    SELECT core_id, CAST(sum(CAST(sum(_step) AS BIGINT)) OVER so_far AS BIGINT) AS state,
      lead(moment) OVER so_far - moment AS length,
      max(max(CASE _layer WHEN -1 THEN moment END)) OVER so_far AS stretch,
      max(max(CASE _layer WHEN 1 THEN mark END)) OVER so_far AS setting_up,
      max(max(CASE _layer WHEN 2 THEN mark END)) OVER so_far AS stated,
      max(max(CASE _layer WHEN 3 THEN mark END)) OVER so_far AS fetching,
      max(max(CASE _layer WHEN 4 THEN mark END)) OVER so_far AS exchanging,
      max(max(CASE _layer WHEN 5 THEN mark END)) OVER so_far AS on_chip,
      max(max(CASE _layer WHEN 6 THEN mark END)) OVER so_far AS off_chip
    FROM _points GROUP BY core_id, moment
    WINDOW so_far AS (PARTITION BY core_id ORDER BY moment ROWS UNBOUNDED PRECEDING)
  ),
  _totals AS MATERIALIZED (
    SELECT core_id, stretch AS moment, (state & 4) > 0 AS is_exposed, (state & 8) > 0 AS was_queued,
      state - ended >= 16 AS in_module,
      CASE WHEN setting_up > ended THEN setting_up WHEN stated > ended THEN stated
        WHEN fetching > ended THEN fetching WHEN exchanging > ended THEN exchanging
        WHEN on_chip > ended THEN on_chip WHEN off_chip > ended THEN off_chip END & 4294967295 AS label,
      CAST(sum(length) AS BIGINT) AS length
    FROM (SELECT *, (state >> 32) << 32 AS ended FROM _swept WHERE length > 0 AND (state & 3) = 0) AS _idle
    GROUP BY 1, 2, 3, 4, 5, 6
  )
  SELECT core_id, moment, length, is_exposed, sort,
    coalesce(reason, gpnpu_idle_cause!(in_module, was_queued)) AS cause,
    nullif(operation, '') AS operation, nullif(wait_kind, '') AS wait_kind
  FROM _totals JOIN gpnpu_machine USING (core_id) LEFT JOIN _labels USING (label)
  WHERE gpnpu_shows_waits!() = 1
);

-- The time with no compute in each of some spans, such as `gpnpu_span`, in parts with one cause.
-- Set-up comes first, then a stated cause, a fetch, a collective, an on-chip and an off-chip transfer.
-- Of two of one sort, the one that ends last is the operation. So with a load from 0 to 8 and a fetch
-- from 2 to 4, the load has 6. A core whose trace cannot show waits gets no row.
-- returns: `core_id`, `region`, `length`, `cause`, `operation`, `wait_kind`
CREATE PERFETTO MACRO gpnpu_stalled_pieces(spans TableOrSubquery) RETURNS TableOrSubquery AS (
  SELECT core_id, region, length, cause, operation, wait_kind FROM gpnpu_containing!(
    _gpnpu_stalls!($spans), (SELECT core_id, region, start_time, end_time FROM $spans AS _spans), (core_id)) AS _found
);
