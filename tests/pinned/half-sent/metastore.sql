BEGIN TRANSACTION;
CREATE TABLE sortsplit_claims (
        index_uid TEXT NOT NULL,
        lease_id TEXT NOT NULL,
        pinned_columns TEXT NOT NULL,
        PRIMARY KEY (index_uid, lease_id)
    );
CREATE TABLE sortsplit_commits (
        index_uid TEXT NOT NULL,
        commit_number BIGINT NOT NULL,
        operation TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (index_uid, commit_number)
    );
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',1,'create','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":1,"id":"01MBBH3X8T723F90R9MSSKYN7H","time_ms":1798904608026,"operation":"create","settings":{"schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","window_secs":86400,"time_column":null,"time_unit":null,"tags":null,"options":{"compression":"zstd","compression_level":null,"effort":"default","encodings":{},"page_rows":null,"row_group_rows":null,"bloom_filters":[],"layout":"default","window_secs":null,"truncate_times":false},"duplicates":"keep","max_age_secs":null,"target_split_bytes":134217728},"columns":{"columns":[],"time":null,"keys_overflowed":false}}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',2,'append','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":2,"id":"01MBBH3YPETJRAAD4NDQYBEFPK","time_ms":1798904609486,"operation":"append","added":["01mbbh3yme9bwb9vphbjwenq5j"],"marks":[{"kind":"batch","key":"first","value":"7fb4081e3357ceed42943cf948d7a808"},{"kind":"content","key":"7fb4081e3357ceed42943cf948d7a808","value":2}],"deliveries":[{"destination":"/FOLDER/archive","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"pending","note":null},{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"pending","note":null}],"columns":{"columns":[{"name":"metric_name","type":"Utf8","tag":false},{"name":"host","type":"Utf8","tag":true},{"name":"timestamp","type":"Timestamp(ms)","tag":false},{"name":"value","type":"Float64","tag":false},{"name":"timeseries_id","type":"Int64","tag":false}],"time":{"name":"timestamp","unit":"ms"},"keys_overflowed":false}}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',3,'settle','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":3,"id":"01MBBH3YT7ZV52WFH3BYPVF1WG","time_ms":1798904609607,"operation":"settle","deliveries":[{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"delivered","note":{"version":1,"retries":0,"refusal":null,"transfer":{"split_ids":["01mbbh3yme9bwb9vphbjwenq5j"],"rows":2,"unsent":[],"rejected":[],"delivered":2,"rejection":null},"in_transfer":true,"discarded":false}}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',4,'settle','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":4,"id":"01MBBH3YTS61SFSE1RBAHGYRKH","time_ms":1798904609625,"operation":"settle","deliveries":[{"destination":"/FOLDER/archive","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"delivered","note":null}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',5,'append','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":5,"id":"01MBBH3YWSFHFF7TJ0T8N8ZXDD","time_ms":1798904609689,"operation":"append","added":["01mbbh3ywez8b7xa1gkhypt1wf"],"marks":[{"kind":"batch","key":"second","value":"ac2709084453e4f67ed773cb15b9c27c"},{"kind":"content","key":"ac2709084453e4f67ed773cb15b9c27c","value":5}],"deliveries":[{"destination":"/FOLDER/archive","split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"commit":5,"window_start_secs":1699920000,"state":"pending","note":null},{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"commit":5,"window_start_secs":1699920000,"state":"pending","note":null}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',6,'settle','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":6,"id":"01MBBH3YXFP12CC0DNGBF7GPY8","time_ms":1798904609711,"operation":"settle","deliveries":[{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"commit":5,"window_start_secs":1699920000,"state":"pending","note":{"version":1,"retries":0,"refusal":null,"transfer":{"split_ids":["01mbbh3ywez8b7xa1gkhypt1wf"],"rows":10,"unsent":[{"start":6,"end":10}],"rejected":[{"start":2,"end":4}],"delivered":4,"rejection":{"message":"http://127.0.0.1:PORT/api/v1/write answered 400 Bad Request"}},"in_transfer":true,"discarded":false}}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBBH3X75RD3YN57YAB27K0CS',7,'compact','{"format_version":1,"index_uid":"01MBBH3X75RD3YN57YAB27K0CS","number":7,"id":"01MBBH3YYKWEZH5FDG7XRVQZ4N","time_ms":1798904609747,"operation":"compact","added":["01mbbh3yxretrz7p91419m74qh"],"removed":["01mbbh3ywez8b7xa1gkhypt1wf","01mbbh3yme9bwb9vphbjwenq5j"]}');
CREATE TABLE sortsplit_deliveries (
        index_uid TEXT NOT NULL,
        split_id TEXT NOT NULL,
        destination TEXT NOT NULL,
        state TEXT NOT NULL,
        delivery TEXT NOT NULL,
        PRIMARY KEY (index_uid, split_id, destination)
    );
INSERT INTO "sortsplit_deliveries" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3yme9bwb9vphbjwenq5j','/FOLDER/archive','delivered','{"destination":"/FOLDER/archive","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"delivered","note":null}');
INSERT INTO "sortsplit_deliveries" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3yme9bwb9vphbjwenq5j','prometheus+http://127.0.0.1:PORT/api/v1/write','delivered','{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3yme9bwb9vphbjwenq5j","num_rows":2,"commit":2,"window_start_secs":1699920000,"state":"delivered","note":{"version":1,"retries":0,"refusal":null,"transfer":{"split_ids":["01mbbh3yme9bwb9vphbjwenq5j"],"rows":2,"unsent":[],"rejected":[],"delivered":2,"rejection":null},"in_transfer":true,"discarded":false}}');
INSERT INTO "sortsplit_deliveries" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3ywez8b7xa1gkhypt1wf','/FOLDER/archive','pending','{"destination":"/FOLDER/archive","split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"commit":5,"window_start_secs":1699920000,"state":"pending","note":null}');
INSERT INTO "sortsplit_deliveries" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3ywez8b7xa1gkhypt1wf','prometheus+http://127.0.0.1:PORT/api/v1/write','pending','{"destination":"prometheus+http://127.0.0.1:PORT/api/v1/write","split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"commit":5,"window_start_secs":1699920000,"state":"pending","note":{"version":1,"retries":0,"refusal":null,"transfer":{"split_ids":["01mbbh3ywez8b7xa1gkhypt1wf"],"rows":10,"unsent":[{"start":6,"end":10}],"rejected":[{"start":2,"end":4}],"delivered":4,"rejection":{"message":"http://127.0.0.1:PORT/api/v1/write answered 400 Bad Request"}},"in_transfer":true,"discarded":false}}');
CREATE TABLE sortsplit_indexes (
        index_uid TEXT PRIMARY KEY,
        last_commit BIGINT NOT NULL,
        settings TEXT NOT NULL,
        pinned_columns TEXT NOT NULL
    );
INSERT INTO "sortsplit_indexes" VALUES('01MBBH3X75RD3YN57YAB27K0CS',7,'{"schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","window_secs":86400,"time_column":null,"time_unit":null,"tags":null,"options":{"compression":"zstd","compression_level":null,"effort":"default","encodings":{},"page_rows":null,"row_group_rows":null,"bloom_filters":[],"layout":"default","window_secs":null,"truncate_times":false},"duplicates":"keep","max_age_secs":null,"target_split_bytes":134217728}','{"columns":[{"name":"metric_name","type":"Utf8","tag":false},{"name":"host","type":"Utf8","tag":true},{"name":"timestamp","type":"Timestamp(ms)","tag":false},{"name":"value","type":"Float64","tag":false},{"name":"timeseries_id","type":"Int64","tag":false}],"time":{"name":"timestamp","unit":"ms"},"keys_overflowed":false}');
CREATE TABLE sortsplit_marks (
        index_uid TEXT NOT NULL,
        kind TEXT NOT NULL,
        key_hash TEXT NOT NULL,
        mark TEXT NOT NULL,
        PRIMARY KEY (index_uid, kind, key_hash)
    );
INSERT INTO "sortsplit_marks" VALUES('01MBBH3X75RD3YN57YAB27K0CS','batch','22896bcbc3d1c76a0b90c4c3523dbea532ad63196fafdbd52cced52200d3dae4','{"kind":"batch","key":"first","value":"7fb4081e3357ceed42943cf948d7a808"}');
INSERT INTO "sortsplit_marks" VALUES('01MBBH3X75RD3YN57YAB27K0CS','content','70aadb6449c16343a4ad023aa17b1834f86e1837af2bacce3717645e5fa5cbc3','{"kind":"content","key":"7fb4081e3357ceed42943cf948d7a808","value":2}');
INSERT INTO "sortsplit_marks" VALUES('01MBBH3X75RD3YN57YAB27K0CS','batch','cd85637651ec7a557bddd61c5ddd1df21ad8bbbaf6c3c098482b3ed1c1014964','{"kind":"batch","key":"second","value":"ac2709084453e4f67ed773cb15b9c27c"}');
INSERT INTO "sortsplit_marks" VALUES('01MBBH3X75RD3YN57YAB27K0CS','content','8f01a941e111d8f35350ed13657fca7ad7f198062a8d6c155f86fcc0be6d22dd','{"kind":"content","key":"ac2709084453e4f67ed773cb15b9c27c","value":5}');
CREATE TABLE sortsplit_splits (
        index_uid TEXT NOT NULL,
        split_id TEXT NOT NULL,
        state TEXT NOT NULL,
        state_since_ms BIGINT NOT NULL,
        lease_id TEXT,
        commit_number BIGINT,
        position_in_commit BIGINT,
        min_time_secs BIGINT,
        max_time_secs BIGINT,
        sort_schema TEXT,
        metadata TEXT,
        PRIMARY KEY (index_uid, split_id)
    );
INSERT INTO "sortsplit_splits" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3ywez8b7xa1gkhypt1wf','removed',1798904609747,NULL,5,0,1700000002,1700000011,'metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2','{"format_version":1,"split_id":"01mbbh3ywez8b7xa1gkhypt1wf","num_rows":10,"size_bytes":2441,"layout":"default","sort_schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","slot_columns":["metric_name",null,null,null,null,"host","timeseries_id","timestamp"],"min_values":["cpu",null,null,null,null,"a",null,1700000002000],"max_values":["cpu",null,null,null,null,"a",null,1700000011000],"regexes":["^cpu$",null,null,null,null,"^a$",null,null],"null_counts":[0,10,10,10,10,0,0,0],"first_key":["cpu",null,null,null,null,"a",-3364937534211286075,1700000011000],"last_key":["cpu",null,null,null,null,"a",-3364937534211286075,1700000002000],"time":{"column":"timestamp","unit":"ms","min":1700000002000,"max":1700000011000},"tags":null,"columns":[{"name":"metric_name","type":"Utf8","size_bytes":74,"encoding":"dictionary","null_count":0},{"name":"host","type":"Utf8","size_bytes":72,"encoding":"dictionary","null_count":0},{"name":"timestamp","type":"Timestamp(ms)","size_bytes":53,"encoding":"delta","null_count":0},{"name":"value","type":"Float64","size_bytes":58,"encoding":"byte_stream_split","null_count":0},{"name":"timeseries_id","type":"Int64","size_bytes":68,"encoding":"dictionary","null_count":0}]}');
INSERT INTO "sortsplit_splits" VALUES('01MBBH3X75RD3YN57YAB27K0CS','01mbbh3yxretrz7p91419m74qh','live',1798904609747,NULL,7,0,1700000000,1700000011,'metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2','{"format_version":1,"split_id":"01mbbh3yxretrz7p91419m74qh","num_rows":12,"size_bytes":2445,"layout":"default","sort_schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","slot_columns":["metric_name",null,null,null,null,"host","timeseries_id","timestamp"],"min_values":["cpu",null,null,null,null,"a",null,1700000000000],"max_values":["cpu",null,null,null,null,"a",null,1700000011000],"regexes":["^cpu$",null,null,null,null,"^a$",null,null],"null_counts":[0,12,12,12,12,0,0,0],"first_key":["cpu",null,null,null,null,"a",-3364937534211286075,1700000011000],"last_key":["cpu",null,null,null,null,"a",-3364937534211286075,1700000000000],"time":{"column":"timestamp","unit":"ms","min":1700000000000,"max":1700000011000},"tags":null,"columns":[{"name":"metric_name","type":"Utf8","size_bytes":74,"encoding":"dictionary","null_count":0},{"name":"host","type":"Utf8","size_bytes":72,"encoding":"dictionary","null_count":0},{"name":"timestamp","type":"Timestamp(ms)","size_bytes":53,"encoding":"delta","null_count":0},{"name":"value","type":"Float64","size_bytes":62,"encoding":"byte_stream_split","null_count":0},{"name":"timeseries_id","type":"Int64","size_bytes":68,"encoding":"dictionary","null_count":0}]}');
CREATE TABLE sortsplit_version (version BIGINT NOT NULL);
INSERT INTO "sortsplit_version" VALUES(1);
CREATE INDEX sortsplit_splits_by_state ON sortsplit_splits (index_uid, state, commit_number);
CREATE INDEX sortsplit_splits_by_time
        ON sortsplit_splits (index_uid, state, max_time_secs, min_time_secs);
CREATE INDEX sortsplit_deliveries_by_state
        ON sortsplit_deliveries (index_uid, state, destination);
COMMIT;
