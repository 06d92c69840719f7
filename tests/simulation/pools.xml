<?xml version="1.0"?>
<allocations>
  <pool name="x">
    <schedulingMode>FAIR</schedulingMode>
    <minShare>2</minShare>
    <weight>3</weight>
  </pool>
</allocations>
