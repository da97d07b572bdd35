-- The longest stretches with no off-chip traffic, and the later load that could have used each.
-- That load is the one that later moves for longest with no compute beside it, among those whose
-- tensor the run never writes. Whether OCM has room for it is for `advise` to say.
--
-- param limit = 10: How many stretches per core
-- column region: The innermost region at the stretch's middle
-- column start_time (time): Its start
-- column duration (time): Its length
-- column spare_bytes: What it could have read at the peak rate
-- column candidate: The load
-- column bytes: Its size
-- column exposed (time): How long it moves with no compute
-- column note: Why a figure is NULL or uncertain
WITH traffic AS (
  SELECT core_id, start_time, end_time FROM gpnpu_busy WHERE kind = 'off_chip'
  UNION ALL
  SELECT core_id, start_time, end_time FROM gpnpu_slice
  WHERE role IN ('compute', 'transfer') AND end_time > start_time
    AND (off_chip_read_bytes > 0 OR off_chip_write_bytes > 0 OR bytes_unknown = 1)
  UNION ALL SELECT core_id, start_time - 1, start_time FROM gpnpu_machine
  UNION ALL SELECT core_id, end_time, end_time FROM gpnpu_machine
),
pauses AS (
  SELECT core_id, start_time AS idle_end, max(end_time) OVER (
    PARTITION BY core_id ORDER BY start_time
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS idle_start
  FROM traffic
),
idle AS MATERIALIZED (
  SELECT core_id, stretch, idle_start, idle_end, (idle_start + idle_end) >> 1 AS middle FROM (
    SELECT core_id, idle_start, idle_end, row_number() OVER (
      PARTITION BY core_id ORDER BY idle_end - idle_start DESC, idle_start) AS stretch
    FROM pauses WHERE idle_end > idle_start
  ) AS ranked WHERE stretch <= $limit
),
-- Not the windowed views: the load that a window could have used comes after it.
loads AS MATERIALIZED (
  SELECT core_id, id, name, bytes, tensor, start_time, end_time FROM (
    SELECT core_id, id, name, bytes, tensor, start_time, end_time, direction,
      max(CAST(direction = 'write' AS INT)) OVER (PARTITION BY core_id, tensor) AS written
    FROM _gpnpu_slice WHERE role = 'transfer' AND scope = 'off_chip'
  ) AS moved WHERE direction = 'read' AND (tensor IS NULL OR written = 0)
),
points AS (
  SELECT core_id, start_time AS moment, end_time, NULL AS id, 0 AS weight
  FROM _gpnpu_busy WHERE kind = 'compute'
  UNION ALL SELECT core_id, start_time, start_time, id, -1 FROM loads
  UNION ALL SELECT core_id, end_time, end_time, id, 1 FROM loads
),
swept AS (
  SELECT id, weight, max(end_time) OVER so_far - sum(end_time - moment) OVER so_far AS rested
  FROM points WINDOW so_far AS (PARTITION BY core_id ORDER BY moment ROWS UNBOUNDED PRECEDING)
),
candidates AS MATERIALIZED (
  SELECT core_id, name, bytes, tensor, start_time, exposed, row_number() OVER (
    PARTITION BY core_id ORDER BY exposed DESC, start_time, coalesce(name, '')) AS place
  FROM (SELECT id, sum(weight * rested) AS exposed FROM swept WHERE weight <> 0 GROUP BY id) AS e
  JOIN loads USING (id) WHERE exposed > 0
),
best AS MATERIALIZED (
  SELECT core_id, stretch, place FROM (
    SELECT core_id, stretch, min(place) OVER (PARTITION BY core_id ORDER BY moment DESC) AS place
    FROM (
      SELECT core_id, start_time AS moment, place, 0 AS stretch FROM candidates
      UNION ALL SELECT core_id, idle_end, NULL, stretch FROM idle
    ) AS both_kinds
  ) AS later WHERE stretch > 0
),
-- A region lies in two buckets of its own scale at most, so a time finds its regions by equality.
scaled AS MATERIALIZED (
  SELECT core_id, name, start_time, end_time, CAST(ceil(log2(duration + 1)) AS INT) AS scale
  FROM gpnpu_region
),
buckets AS MATERIALIZED (
  SELECT core_id, scale, start_time >> scale AS bucket, name, start_time, end_time FROM scaled
  UNION SELECT core_id, scale, end_time >> scale, name, start_time, end_time FROM scaled
),
probes AS MATERIALIZED (
  SELECT core_id, stretch, middle, scale, middle >> scale AS bucket
  FROM idle JOIN (SELECT DISTINCT core_id, scale FROM scaled) AS scales USING (core_id)
),
homes AS MATERIALIZED (
  SELECT core_id, stretch, name AS region FROM (
    SELECT core_id, stretch, name, row_number() OVER (
      PARTITION BY core_id, stretch ORDER BY end_time - start_time, coalesce(name, '')) AS place
    FROM probes JOIN buckets USING (core_id, scale, bucket)
    WHERE middle - start_time >= 0 AND end_time - middle > 0
  ) AS around WHERE place = 1
)
SELECT trace, core, unit, region, idle_start AS start_time, idle_end - idle_start AS duration,
  CAST(floor((idle_end - idle_start) * read_peak) AS BIGINT) AS spare_bytes,
  name AS candidate, bytes, exposed,
  CASE
    WHEN place IS NOT NULL AND tensor IS NULL
      THEN 'the trace does not say whether the candidate''s source was ready by then'
    WHEN read_peak IS NULL THEN 'peak unknown: give --ext-read-bw'
  END AS note
FROM idle JOIN gpnpu_machine USING (core_id) LEFT JOIN best USING (core_id, stretch)
LEFT JOIN homes USING (core_id, stretch) LEFT JOIN candidates USING (core_id, place)
ORDER BY trace, idle_end - idle_start DESC, core_id, stretch
