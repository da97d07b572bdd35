-- Each occurrence of a region, with its share of the run and its off-chip traffic.
--
-- column region: The region
-- column start_time (time): Its start
-- column end_time (time): Its end
-- column duration (time): Its length
-- column share (share): `duration` over the run's length
-- column ddr_bytes: Off-chip bytes of the transfers that complete in it; NULL if one has no size
WITH regions AS MATERIALIZED (SELECT core_id, id, name, start_time, end_time, duration FROM gpnpu_region),
points AS (
  SELECT core_id, end_time AS moment, NULL AS id, 0 AS weight,
    coalesce(off_chip_read_bytes + off_chip_write_bytes, bytes) AS moved
  FROM gpnpu_transfer WHERE scope = 'off_chip'
  UNION ALL
  SELECT core_id, end_time, NULL, 0, off_chip_read_bytes + off_chip_write_bytes
  FROM gpnpu_slice WHERE role = 'compute' AND off_chip_read_bytes + off_chip_write_bytes > 0
    AND off_chip_read_bytes IS NOT NULL  -- lets a store skip the traces that have none
  UNION ALL SELECT core_id, start_time, id, -1, 0 FROM regions
  UNION ALL SELECT core_id, end_time, id, 1, 0 FROM regions
),
swept AS (
  SELECT id, weight, sum(moved) OVER so_far AS moved,
    count(CASE WHEN moved IS NULL THEN 1 END) OVER so_far AS unsized
  FROM points
  WINDOW so_far AS (PARTITION BY core_id ORDER BY moment)
),
traffic AS (
  SELECT id, CASE WHEN sum(weight * unsized) = 0 THEN sum(weight * moved) END AS ddr_bytes
  FROM swept WHERE weight <> 0 GROUP BY id
)
SELECT m.trace, m.core, m.unit, r.name AS region, r.start_time, r.end_time, r.duration,
  CAST(r.duration AS DOUBLE) / nullif(m.end_time - m.start_time, 0) AS share, ddr_bytes
FROM regions AS r JOIN traffic USING (id) JOIN gpnpu_machine AS m USING (core_id)
ORDER BY m.trace, r.core_id, r.start_time, r.duration DESC, r.name
