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
INSERT INTO "sortsplit_commits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',1,'create','{"format_version":1,"index_uid":"01MBB7S7NVFXBC7QB88TSY1F3H","number":1,"id":"01MBB7S7QAC90ZKAB9NAFDDYSB","time_ms":1798894821098,"operation":"create","settings":{"schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","window_secs":86400,"time_column":null,"time_unit":null,"tags":null,"options":{"compression":"zstd","compression_level":null,"effort":"default","encodings":{},"page_rows":null,"row_group_rows":null,"bloom_filters":[],"layout":"default","window_secs":null,"truncate_times":false},"duplicates":"keep","max_age_secs":null,"target_split_bytes":134217728},"columns":{"columns":[],"time":null,"keys_overflowed":false}}');
INSERT INTO "sortsplit_commits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',2,'append','{"format_version":1,"index_uid":"01MBB7S7NVFXBC7QB88TSY1F3H","number":2,"id":"01MBB7S7TJGDRQ9ETXW90G907S","time_ms":1798894821202,"operation":"append","added":["01mbb7s7t2099k8wqmecm76bnj"],"marks":[{"kind":"checkpoint","key":"file/1/c7f9cfb8b6199d82dc395d0f52b7f8a8","value":{"path":"/tmp/in/a.csv","rows":1}},{"kind":"checkpoint","key":"path/1//tmp/in/a.csv","value":{"digest":"2d6e75b7eb391cc92db69de2e08675b0b9061f64ee621fa3d40fd341edcbe85e","version":"55-1798894820979352381-1798894820.979352381"}}],"columns":{"columns":[{"name":"metric_name","type":"Utf8","tag":false},{"name":"timestamp","type":"Timestamp(ns, \"UTC\")","tag":false},{"name":"value","type":"Float64","tag":false},{"name":"timeseries_id","type":"Int64","tag":false}],"time":{"name":"timestamp","unit":"ns"},"keys_overflowed":false}}');
INSERT INTO "sortsplit_commits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',3,'append','{"format_version":1,"index_uid":"01MBB7S7NVFXBC7QB88TSY1F3H","number":3,"id":"01MBB7S8HYJ3D1V26CMJYGGPJB","time_ms":1798894821950,"operation":"append","added":["01mbb7s8gt812zjbzy3af5504f"],"marks":[{"kind":"batch","key":"first","value":"a823472eb2db296aa4128ea410c8cd1b"},{"kind":"content","key":"a823472eb2db296aa4128ea410c8cd1b","value":3}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',4,'append','{"format_version":1,"index_uid":"01MBB7S7NVFXBC7QB88TSY1F3H","number":4,"id":"01MBB7S8JYZ7RZ7W5AYXBQGT7H","time_ms":1798894821982,"operation":"append","added":["01mbb7s8jem8x51mkbzxydvtem"],"marks":[{"kind":"content","key":"c045c18ba2090af48e030a92367a980f","value":4}],"deliveries":[{"destination":"archive","split_id":"01mbb7s8jem8x51mkbzxydvtem","num_rows":1,"commit":4,"window_start_secs":1702080000,"state":"pending","note":null}]}');
INSERT INTO "sortsplit_commits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',5,'compact','{"format_version":1,"index_uid":"01MBB7S7NVFXBC7QB88TSY1F3H","number":5,"id":"01MBB7S8M2Z7WB53V3AJSY5KWN","time_ms":1798894822018,"operation":"compact","added":["01mbb7s8ke6gtth45bewvr7150"],"removed":["01mbb7s8jem8x51mkbzxydvtem","01mbb7s8gt812zjbzy3af5504f"]}');
CREATE TABLE sortsplit_deliveries (
        index_uid TEXT NOT NULL,
        split_id TEXT NOT NULL,
        destination TEXT NOT NULL,
        state TEXT NOT NULL,
        delivery TEXT NOT NULL,
        PRIMARY KEY (index_uid, split_id, destination)
    );
INSERT INTO "sortsplit_deliveries" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','01mbb7s8jem8x51mkbzxydvtem','archive','pending','{"destination":"archive","split_id":"01mbb7s8jem8x51mkbzxydvtem","num_rows":1,"commit":4,"window_start_secs":1702080000,"state":"pending","note":null}');
CREATE TABLE sortsplit_indexes (
        index_uid TEXT PRIMARY KEY,
        last_commit BIGINT NOT NULL,
        settings TEXT NOT NULL,
        pinned_columns TEXT NOT NULL
    );
INSERT INTO "sortsplit_indexes" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H',5,'{"schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","window_secs":86400,"time_column":null,"time_unit":null,"tags":null,"options":{"compression":"zstd","compression_level":null,"effort":"default","encodings":{},"page_rows":null,"row_group_rows":null,"bloom_filters":[],"layout":"default","window_secs":null,"truncate_times":false},"duplicates":"keep","max_age_secs":null,"target_split_bytes":134217728}','{"columns":[{"name":"metric_name","type":"Utf8","tag":false},{"name":"timestamp","type":"Timestamp(ns, \"UTC\")","tag":false},{"name":"value","type":"Float64","tag":false},{"name":"timeseries_id","type":"Int64","tag":false}],"time":{"name":"timestamp","unit":"ns"},"keys_overflowed":false}');
CREATE TABLE sortsplit_marks (
        index_uid TEXT NOT NULL,
        kind TEXT NOT NULL,
        key_hash TEXT NOT NULL,
        mark TEXT NOT NULL,
        PRIMARY KEY (index_uid, kind, key_hash)
    );
INSERT INTO "sortsplit_marks" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','checkpoint','8c35bdeee2f87ac35703fb3c3087cc3fbd76a7611c560aa2d112de1ac896f7e8','{"kind":"checkpoint","key":"file/1/c7f9cfb8b6199d82dc395d0f52b7f8a8","value":{"path":"/tmp/in/a.csv","rows":1}}');
INSERT INTO "sortsplit_marks" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','checkpoint','79624df6e6e2abe51f70027977e4198b91bfec25fb4d1c92bd89790e0eb2168b','{"kind":"checkpoint","key":"path/1//tmp/in/a.csv","value":{"digest":"2d6e75b7eb391cc92db69de2e08675b0b9061f64ee621fa3d40fd341edcbe85e","version":"55-1798894820979352381-1798894820.979352381"}}');
INSERT INTO "sortsplit_marks" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','batch','22896bcbc3d1c76a0b90c4c3523dbea532ad63196fafdbd52cced52200d3dae4','{"kind":"batch","key":"first","value":"a823472eb2db296aa4128ea410c8cd1b"}');
INSERT INTO "sortsplit_marks" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','content','86af55d3473e00f9fe7ccf1624e1b25465e91c9b322e38f1a1a07e281cd2ddb5','{"kind":"content","key":"a823472eb2db296aa4128ea410c8cd1b","value":3}');
INSERT INTO "sortsplit_marks" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','content','36b2af2f4b33f0fc9e028999e44ad24e928f84d71f0830cb765e90c71a5c6b91','{"kind":"content","key":"c045c18ba2090af48e030a92367a980f","value":4}');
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
INSERT INTO "sortsplit_splits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','01mbb7s7t2099k8wqmecm76bnj','live',1798894821202,NULL,2,0,1704067200,1704067200,'metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2','{"format_version":1,"split_id":"01mbb7s7t2099k8wqmecm76bnj","num_rows":1,"size_bytes":2142,"layout":"default","sort_schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","slot_columns":["metric_name",null,null,null,null,null,"timeseries_id","timestamp"],"min_values":["cpu",null,null,null,null,null,null,1704067200000000000],"max_values":["cpu",null,null,null,null,null,null,1704067200000000000],"regexes":["^cpu$",null,null,null,null,null,null,null],"null_counts":[0,1,1,1,1,1,0,0],"first_key":["cpu",null,null,null,null,null,6248633989748865345,1704067200000000000],"last_key":["cpu",null,null,null,null,null,6248633989748865345,1704067200000000000],"time":{"column":"timestamp","unit":"ns","min":1704067200000000000,"max":1704067200000000000},"tags":null,"columns":[{"name":"metric_name","type":"Utf8","size_bytes":43,"encoding":"plain","null_count":0},{"name":"timestamp","type":"Timestamp(ns, \"UTC\")","size_bytes":44,"encoding":"plain","null_count":0},{"name":"value","type":"Float64","size_bytes":44,"encoding":"byte_stream_split","null_count":0},{"name":"timeseries_id","type":"Int64","size_bytes":38,"encoding":"plain","null_count":0}]}');
INSERT INTO "sortsplit_splits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','01mbb7s8jem8x51mkbzxydvtem','removed',1798894822018,NULL,4,0,1702080002,1702080002,'metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2','{"format_version":1,"split_id":"01mbb7s8jem8x51mkbzxydvtem","num_rows":1,"size_bytes":2142,"layout":"default","sort_schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","slot_columns":["metric_name",null,null,null,null,null,"timeseries_id","timestamp"],"min_values":["cpu",null,null,null,null,null,null,1702080002000000000],"max_values":["cpu",null,null,null,null,null,null,1702080002000000000],"regexes":["^cpu$",null,null,null,null,null,null,null],"null_counts":[0,1,1,1,1,1,0,0],"first_key":["cpu",null,null,null,null,null,6248633989748865345,1702080002000000000],"last_key":["cpu",null,null,null,null,null,6248633989748865345,1702080002000000000],"time":{"column":"timestamp","unit":"ns","min":1702080002000000000,"max":1702080002000000000},"tags":null,"columns":[{"name":"metric_name","type":"Utf8","size_bytes":43,"encoding":"plain","null_count":0},{"name":"timestamp","type":"Timestamp(ns, \"UTC\")","size_bytes":44,"encoding":"plain","null_count":0},{"name":"value","type":"Float64","size_bytes":44,"encoding":"byte_stream_split","null_count":0},{"name":"timeseries_id","type":"Int64","size_bytes":38,"encoding":"plain","null_count":0}]}');
INSERT INTO "sortsplit_splits" VALUES('01MBB7S7NVFXBC7QB88TSY1F3H','01mbb7s8ke6gtth45bewvr7150','live',1798894822018,NULL,5,0,1702080001,1702080002,'metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2','{"format_version":1,"split_id":"01mbb7s8ke6gtth45bewvr7150","num_rows":2,"size_bytes":2167,"layout":"default","sort_schema":"metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2","slot_columns":["metric_name",null,null,null,null,null,"timeseries_id","timestamp"],"min_values":["cpu",null,null,null,null,null,null,1702080001000000000],"max_values":["cpu",null,null,null,null,null,null,1702080002000000000],"regexes":["^cpu$",null,null,null,null,null,null,null],"null_counts":[0,2,2,2,2,2,0,0],"first_key":["cpu",null,null,null,null,null,6248633989748865345,1702080002000000000],"last_key":["cpu",null,null,null,null,null,6248633989748865345,1702080001000000000],"time":{"column":"timestamp","unit":"ns","min":1702080001000000000,"max":1702080002000000000},"tags":null,"columns":[{"name":"metric_name","type":"Utf8","size_bytes":50,"encoding":"plain","null_count":0},{"name":"timestamp","type":"Timestamp(ns, \"UTC\")","size_bytes":52,"encoding":"plain","null_count":0},{"name":"value","type":"Float64","size_bytes":46,"encoding":"byte_stream_split","null_count":0},{"name":"timeseries_id","type":"Int64","size_bytes":46,"encoding":"plain","null_count":0}]}');
CREATE TABLE sortsplit_version (version BIGINT NOT NULL);
INSERT INTO "sortsplit_version" VALUES(1);
CREATE INDEX sortsplit_splits_by_state ON sortsplit_splits (index_uid, state, commit_number);
CREATE INDEX sortsplit_splits_by_time
        ON sortsplit_splits (index_uid, state, max_time_secs, min_time_secs);
CREATE INDEX sortsplit_deliveries_by_state
        ON sortsplit_deliveries (index_uid, state, destination);
COMMIT;
