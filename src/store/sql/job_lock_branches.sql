SELECT {read job}
FROM $wanted wanted, LATERAL (SELECT * FROM job WHERE run_id = wanted.id AND branch BETWEEN greatest(first, 1) AND last FOR UPDATE) j
