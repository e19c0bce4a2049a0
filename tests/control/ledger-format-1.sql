-- A ledger as format 1 wrote it. Never regenerate this file: every later release must open it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, message TEXT NOT NULL,
    warning INTEGER NOT NULL
);
INSERT INTO "events" VALUES(1,0.0,'request','train','request train asks for 4 x {CPU 1}',0);
INSERT INTO "events" VALUES(2,0.0,'launch','l','launch 1 x l at $0.80/h for 4 x {CPU 4}, 4 x {CPU 1}',0);
INSERT INTO "events" VALUES(3,0.0,'launch','s','launch 1 x s at $0.20/h for 1 x {CPU 4}',0);
INSERT INTO "events" VALUES(4,240.0,'size','s','s has memory 15GiB, not 16GiB, as measured on i-2; planning with the measured size',1);
INSERT INTO "events" VALUES(5,600.0,'drain','i-1','drain i-1 (l): did not join within 10m',0);
INSERT INTO "events" VALUES(6,600.0,'backoff','l','back off l for 1m, then try one node: i-1 did not join within 10m',1);
INSERT INTO "events" VALUES(7,600.0,'terminate','i-1','terminate i-1 (l): drained (did not join within 10m)',0);
INSERT INTO "events" VALUES(8,605.0,'gone','i-1','i-1 (l) is gone after 10m5s and about $0.13; it was bought for 4 x {CPU 4}, 4 x {CPU 1}',0);
INSERT INTO "events" VALUES(9,605.0,'launch','s','launch 4 x s at $0.20/h each for 1 x {CPU 4}',0);
INSERT INTO "events" VALUES(10,615.0,'launch','g1','launch 1 x g1 at $1.00/h for 1 x {GPU 1}',0);
INSERT INTO "events" VALUES(11,615.0,'launch-unknown','g1','the launch of 1 x g1 has no answer (TimeoutError: ); its nodes count until they are found or the launch is replayed',1);
CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key));
INSERT INTO "records" VALUES('facts','owner','"c7cf2c599f6e4877"');
INSERT INTO "records" VALUES('requests','train','{"bundles": [{"resources": {"CPU": 1}, "labels": {}, "count": 4}], "priority": 0, "revision": "43d736f7766a4d97a024a12eb3121e63", "created_at": 0.0, "ttl": 6000, "keeps": []}');
INSERT INTO "records" VALUES('nodes','i-2','{"type": "s", "state": "ready", "token": "dd0d9bf2b3a64d0c8e086d9ebbfde443", "fingerprint": "5f554d46c10c8e3e", "offering": {"price": 0.2, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 0.0, "reason": "1 x {CPU 4}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"CPU": 4}, "labels": {}}, {"kind": "request", "name": "train", "count": 4, "resources": {"CPU": 1}, "labels": {}}], "joined_at": 60.0, "settled": true, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('sizes','s','{"fingerprint": "5f554d46c10c8e3e", "resources": {"memory": 16106127360}}');
INSERT INTO "records" VALUES('failures','l','{"fingerprint": "c7c73406b2b3f9fb", "failures": 1, "last_at": 600.0, "cause": "did not join within 10m"}');
INSERT INTO "records" VALUES('nodes','i-3','{"type": "s", "state": "booting", "token": "9e48615527fa46b995e858eb8c810467", "fingerprint": "5f554d46c10c8e3e", "offering": {"price": 0.2, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 605.0, "reason": "1 x {CPU 4}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"CPU": 4}, "labels": {}}], "joined_at": null, "settled": false, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('nodes','i-4','{"type": "s", "state": "booting", "token": "9e48615527fa46b995e858eb8c810467", "fingerprint": "5f554d46c10c8e3e", "offering": {"price": 0.2, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 605.0, "reason": "1 x {CPU 4}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"CPU": 4}, "labels": {}}], "joined_at": null, "settled": false, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('nodes','i-5','{"type": "s", "state": "booting", "token": "9e48615527fa46b995e858eb8c810467", "fingerprint": "5f554d46c10c8e3e", "offering": {"price": 0.2, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 605.0, "reason": "1 x {CPU 4}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"CPU": 4}, "labels": {}}], "joined_at": null, "settled": false, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('nodes','i-6','{"type": "s", "state": "booting", "token": "9e48615527fa46b995e858eb8c810467", "fingerprint": "5f554d46c10c8e3e", "offering": {"price": 0.2, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 605.0, "reason": "1 x {CPU 4}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"CPU": 4}, "labels": {}}], "joined_at": null, "settled": false, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('launches','331ce3e565fd4897bcd1592be5f4cb71','{"order": {"token": "331ce3e565fd4897bcd1592be5f4cb71", "owner": "c7cf2c599f6e4877", "type_name": "g1", "fingerprint": "9cc8b5085c419786", "offering": {"price": 1.0, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "count": 1, "request": {"resources": {"CPU": 4, "GPU": 1, "memory": 17179869184}, "image": null}}, "created_at": 615.0}');
INSERT INTO "records" VALUES('nodes','331ce3e565fd-0','{"type": "g1", "state": "requested", "token": "331ce3e565fd4897bcd1592be5f4cb71", "fingerprint": "9cc8b5085c419786", "offering": {"price": 1.0, "market": "on-demand", "zone": "", "subnet": "", "quota_group": ""}, "created_at": 615.0, "reason": "1 x {GPU 1}", "runner_up": "", "holds": [{"kind": "demand", "name": "", "count": 1, "resources": {"GPU": 1}, "labels": {}}], "joined_at": null, "settled": false, "replaces": [], "replaced_exit": "when-idle", "exit": null, "exit_reason": ""}');
INSERT INTO "records" VALUES('facts','paused','true');
COMMIT;
