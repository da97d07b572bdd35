-- Union, intersection, complement and joins of intervals.
-- An interval is a row with `start_time` and `end_time`. It holds its start and not its end, so an
-- empty one covers nothing. `keys` is a list of one or more columns, such as `(core_id, lane)`, and
-- only rows with equal keys meet. No macro takes quadratic time, unless its result is that large.

CREATE PERFETTO MACRO _gpnpu_column(name ColumnName) RETURNS Expr AS $name;

-- `(a, b)` without its parentheses.
CREATE PERFETTO MACRO _gpnpu_list(names ColumnNameList) RETURNS Expr AS
__intrinsic_token_apply!(_gpnpu_column, $names);

-- With intervals sorted by their starts, the latest end of all the earlier ones. The time from this
-- interval's start to that end is already covered, and the time from that end to this start is a
-- hole. It is NULL for the first interval. Every sweep below rests on this.
CREATE PERFETTO MACRO _gpnpu_covered_until(keys ColumnNameList) RETURNS Expr AS
max(end_time) OVER (
  PARTITION BY _gpnpu_list!($keys) ORDER BY start_time
  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);

-- In a SELECT over intervals, the time in this row's interval that no earlier one covers. Its sum
-- is the length of their union, and the row keeps its other columns.
-- returns: a number
CREATE PERFETTO MACRO gpnpu_added_time(keys ColumnNameList) RETURNS Expr AS
CASE WHEN _gpnpu_covered_until!($keys) > end_time THEN 0
  WHEN _gpnpu_covered_until!($keys) > start_time THEN end_time - _gpnpu_covered_until!($keys)
  ELSE end_time - start_time END;

-- The time that the intervals cover, as disjoint pieces that may touch. It is cheaper than
-- `gpnpu_union`, and enough for a sum.
-- returns: keys, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_disjoint(intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  SELECT _gpnpu_list!($keys),
    CASE WHEN _until > start_time THEN _until ELSE start_time END AS start_time, end_time
  FROM (
    SELECT _gpnpu_list!($keys), start_time, end_time, _gpnpu_covered_until!($keys) AS _until
    FROM $intervals AS _intervals WHERE end_time > start_time
  ) AS _swept
  WHERE _until IS NULL OR end_time > _until
);

-- As `gpnpu_union`, given a table that has each value of the keys, which saves a pass.
CREATE PERFETTO MACRO _gpnpu_union_over(
  intervals TableOrSubquery, every_key TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  -- A stretch opens at an interval that follows a hole, and closes where the next hole begins.
  -- One more row, after all time, closes the last stretch.
  SELECT * FROM (
    SELECT _gpnpu_list!($keys), start_time,
      lead(_until) OVER (PARTITION BY _gpnpu_list!($keys) ORDER BY start_time) AS end_time
    FROM (
      SELECT _gpnpu_list!($keys), start_time, _gpnpu_covered_until!($keys) AS _until FROM (
        SELECT _gpnpu_list!($keys), start_time, end_time
        FROM $intervals AS _intervals WHERE end_time > start_time
        UNION ALL
        SELECT DISTINCT _gpnpu_list!($keys), 9223372036854775807, 0 FROM $every_key AS _keys
      ) AS _with_last
    ) AS _swept
    WHERE _until IS NULL OR start_time > _until
  ) AS _stretches WHERE end_time IS NOT NULL
);

-- The time that the intervals cover, a row per unbroken stretch. Intervals that touch are joined.
-- returns: keys, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_union(intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  WITH _given AS MATERIALIZED (
    SELECT _gpnpu_list!($keys), start_time, end_time FROM $intervals AS _intervals
  )
  SELECT * FROM _gpnpu_union_over!(_given, _given, $keys) AS _united
);

-- The holes between intervals, with none before the first or after the last.
CREATE PERFETTO MACRO _gpnpu_holes(intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  SELECT _gpnpu_list!($keys), _until AS start_time, _next_start AS end_time
  FROM (
    SELECT _gpnpu_list!($keys), start_time AS _next_start, _gpnpu_covered_until!($keys) AS _until
    FROM $intervals AS _intervals WHERE end_time > start_time
  ) AS _swept
  WHERE _next_start > _until
);

-- The time inside `bounds` that no interval covers, a row per unbroken stretch. `bounds` has one
-- row for each value of the keys, as `gpnpu_machine` has for `(core_id)`.
-- returns: keys, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_complement(
  intervals TableOrSubquery, bounds TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS
-- Two more intervals cover all time before the bounds and all time after them.
_gpnpu_holes!((
  SELECT _gpnpu_list!($keys), start_time, end_time FROM $intervals AS _intervals
  UNION ALL SELECT _gpnpu_list!($keys), -9223372036854775807, start_time FROM $bounds AS _bounds
  UNION ALL SELECT _gpnpu_list!($keys), end_time, 9223372036854775807 FROM $bounds AS _bounds
), $keys);

-- The stretches in which some interval of `a` is open, and either some interval of `b` is open
-- (`in_b` is 1) or none is (0).
CREATE PERFETTO MACRO _gpnpu_combined(
  a TableOrSubquery, b TableOrSubquery, keys ColumnNameList, in_b Expr)
RETURNS TableOrSubquery AS
-- Running sums over the endpoints count the intervals that are open until the next endpoint.
gpnpu_union!((
  SELECT _gpnpu_list!($keys), start_time, end_time FROM (
    SELECT _gpnpu_list!($keys), _moment AS start_time, lead(_moment) OVER _so_far AS end_time,
      sum(_a) OVER _so_far AS _open_a, sum(_b) OVER _so_far AS _open_b
    FROM (
      SELECT _gpnpu_list!($keys), CASE _step WHEN 1 THEN start_time ELSE end_time END AS _moment,
        _step * _is_a AS _a, _step * (1 - _is_a) AS _b
      FROM (
        SELECT _gpnpu_list!($keys), start_time, end_time, 1 AS _is_a FROM $a AS _first
        UNION ALL SELECT _gpnpu_list!($keys), start_time, end_time, 0 FROM $b AS _second
      ) AS _both CROSS JOIN (SELECT 1 AS _step UNION ALL SELECT -1) AS _steps
      WHERE end_time > start_time
    ) AS _endpoints
    WINDOW _so_far AS (PARTITION BY _gpnpu_list!($keys) ORDER BY _moment ROWS UNBOUNDED PRECEDING)
  ) AS _counted
  WHERE _open_a > 0 AND CAST(_open_b > 0 AS INT) = $in_b
), $keys);

-- The time that both `a` and `b` cover, a row per unbroken stretch.
-- returns: keys, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_intersection(a TableOrSubquery, b TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS _gpnpu_combined!($a, $b, $keys, 1);

-- The time that `a` covers and `b` does not, a row per unbroken stretch.
-- returns: keys, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_difference(a TableOrSubquery, b TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS _gpnpu_combined!($a, $b, $keys, 0);

-- The intervals, with each span's start and end among them as empty ones of sign -1 and 1. A span's
-- covered time is all covered time before its end, less that before its start.
CREATE PERFETTO MACRO _gpnpu_with_span_edges(
  spans TableOrSubquery, label ColumnName, intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  SELECT _gpnpu_list!($keys), start_time, end_time, NULL AS _label, 0 AS _sign
  FROM $intervals AS _intervals
  UNION ALL SELECT _gpnpu_list!($keys), start_time, start_time, $label, -1 FROM $spans AS _spans
  UNION ALL SELECT _gpnpu_list!($keys), end_time, end_time, $label, 1 FROM $spans AS _spans
);

-- How much of each span the intervals cover. `label` is a column of `spans`, such as an id or a
-- region's name, and spans with equal keys and label are added up.
-- returns: keys, label, `covered`
CREATE PERFETTO MACRO gpnpu_covered(
  spans TableOrSubquery, label ColumnName, intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  SELECT _gpnpu_list!($keys), _label AS $label, CAST(sum(_sign * _before) AS BIGINT) AS covered
  FROM (
    -- All time before a moment is covered, but for the holes.
    SELECT _gpnpu_list!($keys), _label, _sign, start_time - sum(CASE WHEN _hole > 0 THEN _hole ELSE 0 END)
      OVER (PARTITION BY _gpnpu_list!($keys) ORDER BY start_time) AS _before
    FROM (
      SELECT _gpnpu_list!($keys), _label, _sign, start_time,
        start_time - _gpnpu_covered_until!($keys) AS _hole
      FROM _gpnpu_with_span_edges!($spans, $label, $intervals, $keys) AS _points
    ) AS _with_holes WHERE _hole > 0 OR _sign <> 0
  ) AS _swept
  WHERE _sign <> 0 GROUP BY _gpnpu_list!($keys), _label
);

-- As `gpnpu_covered`, for intervals that are disjoint already, as one kind of `gpnpu_busy` is. It
-- saves a sort.
-- returns: keys, label, `covered`
CREATE PERFETTO MACRO gpnpu_covered_by_disjoint(
  spans TableOrSubquery, label ColumnName, intervals TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  SELECT _gpnpu_list!($keys), _label AS $label, CAST(sum(_sign * _before) AS BIGINT) AS covered
  FROM (
    -- The length of all intervals that have begun, less what the last one has still to run.
    SELECT _gpnpu_list!($keys), _label, _sign,
      sum(end_time - start_time) OVER _so_far - (max(end_time) OVER _so_far - start_time) AS _before
    FROM _gpnpu_with_span_edges!($spans, $label, $intervals, $keys) AS _points
    WINDOW _so_far AS (PARTITION BY _gpnpu_list!($keys) ORDER BY start_time ROWS UNBOUNDED PRECEDING)
  ) AS _swept
  WHERE _sign <> 0 GROUP BY _gpnpu_list!($keys), _label
);

-- A row for each point and each span that contains it. A point is a row with `moment`. Apart from
-- the keys, the two tables must have no column name in common.
-- returns: the columns of both, and two working columns whose names start with `_`
CREATE PERFETTO MACRO gpnpu_containing(
  points TableOrSubquery, spans TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  -- trace_processor can only index a join on equality. A span shorter than 2^scale touches at most
  -- two buckets of that width, so a point looks up its own bucket at each scale that is in use. Only
  -- even scales are used, which halves the lookups.
  WITH _scaled AS MATERIALIZED (
    SELECT *, 2 * CAST(ceil(log2(end_time - start_time + 1) / 2) AS INT) AS _scale
    FROM $spans AS _spans WHERE end_time > start_time
  ),
  _buckets AS MATERIALIZED (
    SELECT *, start_time >> _scale AS _bucket FROM _scaled
    UNION ALL
    SELECT *, end_time >> _scale FROM _scaled WHERE end_time >> _scale <> start_time >> _scale
  ),
  -- With a join on the keys, DuckDB would take these for the fewer rows, and hash them all.
  _probes AS MATERIALIZED (
    SELECT *, moment >> _scale AS _bucket
    FROM $points AS _points CROSS JOIN (SELECT DISTINCT _scale FROM _scaled) AS _scales
  )
  -- The subtractions keep DuckDB from choosing a range join over the hash join.
  SELECT * FROM _probes JOIN _buckets USING (_gpnpu_list!($keys), _scale, _bucket)
  WHERE moment - start_time >= 0 AND end_time - moment > 0
);

-- A row for each interval of `a` and each of `b` that share some time. Both tables have an `id`.
-- returns: keys, `a_id`, `b_id`, and the `start_time` and `end_time` of the shared time
CREATE PERFETTO MACRO gpnpu_overlapping(a TableOrSubquery, b TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS (
  -- Of two intervals that overlap, one contains the other's start. Equal starts count for `a`.
  SELECT _gpnpu_list!($keys), _point_id AS a_id, id AS b_id, moment AS start_time,
    CASE WHEN _point_end < end_time THEN _point_end ELSE end_time END AS end_time
  FROM _gpnpu_starts_in!($a, $b, $keys) AS _found
  UNION ALL
  SELECT _gpnpu_list!($keys), id, _point_id, moment,
    CASE WHEN _point_end < end_time THEN _point_end ELSE end_time END
  FROM _gpnpu_starts_in!($b, $a, $keys) AS _found WHERE moment > start_time
);

CREATE PERFETTO MACRO _gpnpu_starts_in(a TableOrSubquery, b TableOrSubquery, keys ColumnNameList)
RETURNS TableOrSubquery AS
gpnpu_containing!(
  (SELECT _gpnpu_list!($keys), id AS _point_id, start_time AS moment, end_time AS _point_end
    FROM $a AS _first WHERE end_time > start_time),
  (SELECT _gpnpu_list!($keys), id, start_time, end_time FROM $b AS _second),
  $keys);
