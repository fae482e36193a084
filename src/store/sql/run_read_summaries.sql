SELECT * FROM summary ORDER BY place
