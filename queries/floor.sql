-- How far each core's run is from the limit that its off-chip bandwidth sets.
-- Reads and writes overlap, so the floor is the longer of the two, unless they share one peak.
-- In a window, a transfer that crosses its edge counts for the part inside.
--
-- column total (time): The run's length
-- column read_bytes: Bytes read from off-chip memory
-- column write_bytes: Bytes written to it
-- column read_floor (time): `read_bytes` at the peak rate, rounded up
-- column write_floor (time): `write_bytes` at the peak rate, rounded up
-- column compute_floor (time): FLOPs at the peak rate where the trace has both, and otherwise
--   the time in which the core computes
-- column floor (time): The off-chip bandwidth floor
-- column ratio: `total / floor`
-- column note: Why a figure is NULL or partial
WITH moved AS (
  SELECT core_id,
    sum(round(inside * coalesce(off_chip_read_bytes,
      CASE WHEN scope = 'off_chip' AND direction = 'read' THEN bytes END))) AS read_bytes,
    sum(round(inside * coalesce(off_chip_write_bytes,
      CASE WHEN scope = 'off_chip' AND direction = 'write' THEN bytes END))) AS write_bytes,
    sum(inside * flops) AS flops,
    count(*) FILTER (WHERE bytes_unknown = 1 OR scope = 'off_chip'
      AND coalesce(bytes, off_chip_read_bytes, off_chip_write_bytes) IS NULL) AS unsized
  FROM gpnpu_slice
  WHERE scope = 'off_chip' OR off_chip_read_bytes IS NOT NULL OR off_chip_write_bytes IS NOT NULL
    OR flops IS NOT NULL OR bytes_unknown = 1
  GROUP BY core_id
),
computing AS (
  SELECT core_id, sum(end_time - start_time) AS busy
  FROM gpnpu_busy WHERE kind = 'compute' GROUP BY core_id
),
totals AS (
  SELECT trace, core, core_id, unit, end_time - start_time AS total, cut_at, unsized,
    read_peak, write_peak, shared_peak, coalesce(flops / flops_peak, busy, 0) AS compute_time,
    CASE WHEN coalesce(unsized, 0) = 0 THEN coalesce(read_bytes, 0) END AS read_bytes,
    CASE WHEN coalesce(unsized, 0) = 0 THEN coalesce(write_bytes, 0) END AS write_bytes
  FROM gpnpu_machine LEFT JOIN moved USING (core_id) LEFT JOIN computing USING (core_id)
),
floors AS (
  -- The factor keeps an exact quotient from rounding up through an error in its last bit.
  SELECT core_id,
    ceil(read_bytes / read_peak * (1 - 1e-15)) AS read_floor,
    ceil(write_bytes / write_peak * (1 - 1e-15)) AS write_floor,
    ceil((1 - 1e-15) * CASE
      WHEN shared_peak = 1 THEN (read_bytes + write_bytes) / read_peak
      WHEN read_bytes / read_peak >= write_bytes / write_peak OR write_bytes = 0
        THEN read_bytes / read_peak
      WHEN read_peak IS NOT NULL OR read_bytes = 0 THEN write_bytes / write_peak
    END) AS floor_time
  FROM totals
)
SELECT trace, core, unit, total,
  CAST(read_bytes AS BIGINT) AS read_bytes,
  CAST(write_bytes AS BIGINT) AS write_bytes,
  CAST(read_floor AS BIGINT) AS read_floor,
  CAST(write_floor AS BIGINT) AS write_floor,
  CAST(ceil(compute_time) AS BIGINT) AS compute_floor,
  CAST(floor_time AS BIGINT) AS floor,
  CAST(total AS DOUBLE) / nullif(floor_time, 0) AS ratio,
  CASE
    WHEN unsized > 0 THEN 'bytes unknown for ' || unsized || ' of its operations'
    WHEN floor_time IS NULL THEN 'peak unknown: give --ext-read-bw and --ext-write-bw'
    WHEN cut_at IS NOT NULL THEN 'the trace is cut at ' || cut_at || ': only that part counts'
  END AS note
FROM totals JOIN floors USING (core_id)
ORDER BY trace, core_id
