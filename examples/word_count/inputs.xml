<?xml version="1.0" encoding="UTF-8"?>
<inputdata>
  <source name="texts" type="String">
    <array>
      <item>/texts/cells.txt</item>
      <item>/texts/stars.txt</item>
    </array>
  </source>
  <source name="how_many" type="String">
    <array>
      <item>2</item>
    </array>
  </source>
</inputdata>
