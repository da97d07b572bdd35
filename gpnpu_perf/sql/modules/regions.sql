-- Finding the region around a moment, and the length of each region.

INCLUDE PERFETTO MODULE gpnpu.intervals;

-- The innermost region at each point: the shortest that contains it. A point is a row with
-- `core_id` and `moment`. One that lies in no region gets no row, so use LEFT JOIN.
-- returns: `core_id`, `moment`, `region`, once for each distinct point
CREATE PERFETTO MACRO gpnpu_region_at(points TableOrSubquery) RETURNS TableOrSubquery AS (
  SELECT core_id, moment, name AS region FROM (
    SELECT core_id, moment, name, row_number() OVER (
      PARTITION BY core_id, moment ORDER BY end_time - start_time, coalesce(name, '')) AS _place
    FROM gpnpu_containing!(
      (SELECT core_id, moment FROM $points AS _moments),
      (SELECT core_id, name, start_time, end_time FROM gpnpu_region),
      (core_id)) AS _around
  ) AS _ranked WHERE _place = 1
);

-- A row per region's name, and one for the run as `(all)`, from `gpnpu_span` or a part of it.
-- Reports order their regions by `position, duration DESC, region`.
-- returns: `core_id`, `region`, `position`, `duration`
CREATE PERFETTO MACRO gpnpu_region_lengths(spans TableOrSubquery) RETURNS TableOrSubquery AS (
  SELECT core_id, region, min(position) AS position, sum(end_time - start_time) AS duration
  FROM $spans AS _spans GROUP BY core_id, region
);

-- The time of each kind of `gpnpu_busy` in each region, and in the run as `(all)`.
-- returns: `core_id`, `region`, `kind`, `covered`, which may come in several rows to be summed
CREATE PERFETTO MACRO gpnpu_busy_by_region() RETURNS TableOrSubquery AS (
  WITH _kinds AS (
    SELECT 'compute' AS kind UNION ALL
    VALUES ('transfer'), ('active'), ('off_chip'), ('on_chip'), ('collective'), ('lost')
  ),
  -- All busy time lies inside the run, so only regions need the sweep, and only their cores pay for it.
  _regions AS MATERIALIZED (
    SELECT core_id, kind, region, start_time, end_time FROM gpnpu_span, _kinds WHERE position >= 0
  ),
  -- Where those are few, time is cut into about 4,000 buckets. If no region begins or ends in a bucket,
  -- the stretches inside it count as one, which leaves few to sort.
  _scales AS MATERIALIZED (
    SELECT core_id, CAST(ceil(log2(2 + (max(end_time) - min(start_time)) / 4e3)) AS INT) AS _scale
    FROM _regions GROUP BY core_id HAVING count(*) < 3500
  ),
  _edges AS (
    SELECT core_id, start_time >> _scale AS _bucket, 1 AS _has_edge FROM _regions JOIN _scales USING (core_id)
    UNION SELECT core_id, end_time >> _scale, 1 FROM _regions JOIN _scales USING (core_id)
  ),
  _busy AS (
    SELECT core_id, kind, min(start_time) AS start_time,
      min(start_time) + CAST(sum(end_time - start_time) AS BIGINT) AS end_time
    FROM (SELECT *, start_time >> _scale AS _bucket FROM gpnpu_busy JOIN _scales USING (core_id)) AS _placed
    LEFT JOIN _edges USING (core_id, _bucket)
    GROUP BY core_id, kind, _bucket, CASE WHEN _has_edge = 1 OR end_time >> _scale <> _bucket THEN start_time END
    UNION ALL SELECT core_id, kind, start_time, end_time FROM gpnpu_busy
    WHERE core_id IN (SELECT core_id FROM _regions EXCEPT SELECT core_id FROM _scales)
  )
  SELECT core_id, region, kind, covered
  FROM gpnpu_covered_by_disjoint!(_regions, region, _busy, (core_id, kind)) AS _in_regions
  UNION ALL SELECT core_id, '(all)', kind, sum(end_time - start_time) FROM gpnpu_busy GROUP BY core_id, kind
  UNION ALL SELECT core_id, '(all)', kind, 0 FROM gpnpu_machine, _kinds
);
