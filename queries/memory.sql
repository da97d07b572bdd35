-- The most memory that each core had in use, when, and what held it then.
-- Times are the host's, which allocates before the device runs the work.
--
-- column peak_bytes: The most in use at once
-- column peak_time (time): When that was first reached
-- column reserved_bytes: The most that PyTorch's allocator held, or that XLA set aside for programs
-- column capacity: The device's memory, or the part of it that XLA's allocator has
-- column at_peak: The three largest holders at the peak, by the op that allocated, with their shares
-- column note: Why a figure is NULL or partial
INCLUDE PERFETTO MODULE gpnpu.producers;
INCLUDE PERFETTO MODULE gpnpu.rows;

WITH levels AS MATERIALIZED (
  SELECT core_id, time, position, in_use, capacity, reserved FROM gpnpu_allocation WHERE in_window = 1
),
highest AS (SELECT core_id, max(in_use) AS in_use, max(reserved) AS most_reserved FROM levels GROUP BY core_id),
peaks AS MATERIALIZED (
  SELECT core_id, time, position, in_use, firsts.capacity, most_reserved,
    CASE WHEN gpnpu_is_compiled!() THEN coalesce(reserved, 0) ELSE 0 END AS for_programs
  FROM gpnpu_first!((SELECT * FROM levels JOIN highest USING (core_id, in_use)), (core_id), (position)) AS firsts
  JOIN gpnpu_machine USING (core_id)
),
live AS MATERIALIZED (
  SELECT core_id, coalesce(purpose, 'buffers of ' || bytes || ' B') AS holder, sum(bytes) AS held
  FROM gpnpu_allocation AS a JOIN peaks USING (core_id)
  WHERE bytes IS NOT NULL AND a.position <= peaks.position
    AND (freed_at IS NULL OR freed_at > peaks.position)
  GROUP BY core_id, coalesce(purpose, 'buffers of ' || bytes || ' B')
),
holders AS (
  SELECT core_id, holder, held AS bytes FROM live
  UNION ALL SELECT core_id, '(reserved for programs)', for_programs FROM peaks
  UNION ALL SELECT core_id, '(from before the capture)', in_use - for_programs - coalesce(seen, 0)
  FROM peaks LEFT JOIN (SELECT core_id, sum(held) AS seen FROM live GROUP BY core_id) AS totals
    USING (core_id)
),
ranked AS (
  SELECT core_id, holder, CAST(round(100 * CAST(bytes AS DOUBLE) / in_use) AS BIGINT) AS percentage,
    row_number() OVER (PARTITION BY core_id ORDER BY bytes DESC, holder) AS place
  FROM holders JOIN peaks USING (core_id) WHERE bytes > 0 AND in_use > 0
),
described AS (
  SELECT core_id, string_agg(holder || ' ' || percentage || '%', ', ' ORDER BY place) AS at_peak
  FROM ranked WHERE place <= 3 AND percentage > 0 GROUP BY core_id
)
SELECT trace, core, unit, in_use AS peak_bytes, time AS peak_time, most_reserved AS reserved_bytes,
  coalesce(peaks.capacity, m.capacity) AS capacity, at_peak,
  CASE
    WHEN in_use IS NOT NULL AND gpnpu_is_gpu_profile!()
      THEN 'what the runtime gave out during the capture, which includes what a framework caches'
    WHEN in_use IS NOT NULL THEN NULL
    ELSE gpnpu_how_to_record!('memory')
  END AS note
FROM gpnpu_machine AS m LEFT JOIN peaks USING (core_id) LEFT JOIN described USING (core_id)
ORDER BY trace, core_id
