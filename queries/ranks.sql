-- Each rank of a job: where its time goes, how long it waits for the others, and they for it.
-- Give it the files of all ranks. The straggler is the rank with the largest `caused_wait`. Over all
-- ranks, `waiting_for_others` and `caused_wait` have the same sum.
--
-- column rank: The rank
-- column compute (time): Time in which it computes
-- column exposed (time): Time in collectives and copies with no compute, waiting included
-- column idle (time): Time with no activity, between its first and its last
-- column waiting_for_others (time): Time that its collectives spend before the last rank arrives
-- column caused_wait (time): The others' waiting, summed over the collectives that it reaches last
-- column times_last: How many collectives it reaches last
-- column note: Why a figure is NULL or partial
WITH parts AS MATERIALIZED (
  SELECT trace, core_id, name, ranks, group_size, is_last, waiting,
    sum(waiting) OVER (PARTITION BY trace, collective) AS all_waiting
  FROM gpnpu_collective
),
waits AS (
  SELECT core_id, count(*) AS collectives,
    sum(waiting) FILTER (WHERE ranks > 1) AS waiting_for_others,
    sum(is_last * all_waiting) FILTER (WHERE ranks > 1) AS caused_wait,
    sum(is_last) FILTER (WHERE ranks > 1) AS times_last,
    count(*) FILTER (WHERE ranks < group_size OR ranks = 1 AND group_size IS NULL) AS incomplete,
    count(*) FILTER (WHERE ranks = 1 AND name = 'send_recv') AS without_peer
  FROM parts GROUP BY core_id
),
busy AS (
  SELECT core_id, sum(end_time - start_time) FILTER (WHERE kind = 'compute') AS compute,
    sum(end_time - start_time) FILTER (WHERE kind = 'active') AS active
  FROM gpnpu_busy GROUP BY core_id
)
SELECT trace, core, unit, rank, coalesce(compute, 0) AS compute,
  coalesce(active, 0) - coalesce(compute, 0) AS exposed, duration - coalesce(active, 0) AS idle,
  -- Its unmatched messages may hide a wait, so 0 would be a guess.
  CASE WHEN waiting_for_others > 0 OR without_peer = 0 THEN waiting_for_others END AS waiting_for_others,
  CASE WHEN caused_wait > 0 OR without_peer = 0 THEN caused_wait END AS caused_wait, times_last,
  CASE
    WHEN collectives IS NULL THEN 'no collectives were recorded'
    WHEN without_peer > 0
      THEN without_peer || ' of its ' || collectives || ' collectives name no peer, and are left out'
    WHEN times_last IS NULL THEN 'no other rank has its collectives: give the files of all ranks'
    WHEN clock_offset IS NOT NULL THEN 'an estimated clock offset was applied: see gpnpu_rank'
    WHEN incomplete > 0
      THEN incomplete || ' of its ' || collectives || ' collectives are missing on some rank'
  END AS note
FROM gpnpu_rank
JOIN (SELECT core_id, unit, end_time - start_time AS duration FROM gpnpu_machine) AS runs USING (core_id)
LEFT JOIN busy USING (core_id) LEFT JOIN waits USING (core_id)
ORDER BY trace, rank, core_id
